-- nngraph. A node's `data` has the fields that Torch7 saved, so saved graphs run as new ones do.
local core = ...
local Module, Container = core.classes['nn.Module'].methods, core.classes['nn.Container'].methods
nngraph = {setDebug = function() end, annotateNodes = function() end}
core.libraries[nngraph], core.served.nngraph = true, nngraph

local Node = core.stock_class('nngraph.Node')
function Node:__init(data)
   self.data, self.children = data, {}
   data.mapindex, data.annotations = {}, {}
end
function Node:add(source)
   if not torch.isTypeOf(source, 'nngraph.Node') then error('an input of a node is not a node', 0) end
   table.insert(self.children, source)
   table.insert(self.data.mapindex, source.data)
   return self
end
function Node:annotate(annotations)
   for key, value in pairs(annotations) do self.data.annotations[key] = value end
   return self
end
function Node:graphNodeName() return self.data.annotations.name or '' end
function Node:split(count)
   local whole, parts = nngraph.Node{nSplitOutputs = count}:add(self), {}
   for i = 1, count do parts[i] = nngraph.Node{selectindex = i}:add(whole) end
   return unpack(parts)
end

function Module:__call__(...)
   local sources = ...
   if select('#', ...) > 1 or (select('#', ...) == 1 and sources == nil) then
      error('a module takes one node, or a table of nodes', 0)
   end
   if torch.isTensor(sources) then return self:forward(sources) end
   local node = nngraph.Node{module = self}
   for _, source in ipairs(torch.typename(sources) and {sources} or sources or {}) do node:add(source) end
   return node
end
function Module:__unm__() return self() end
function Module.__sub__(sources, module) return module(sources) end
Node.__sub__ = Module.__sub__

local call_criterion = nn.Criterion.__call__
function nn.Criterion:__call__(sources, target)
   if target ~= nil or torch.isTensor(sources) then return call_criterion(self, sources, target) end
   return nn.ModuleFromCriterion(self)(sources)
end
local FromCriterion = core.stock_class('nn.ModuleFromCriterion', 'nn.Module')
function FromCriterion:__init(criterion)
   Module.__init(self)
   self.criterion = criterion
end
function FromCriterion:updateOutput(input)
   self.output = input[1].new{self.criterion:updateOutput(input[1], input[2])}
   return self.output
end
function FromCriterion:updateGradInput(input, gradOutput)
   local gradient = self.criterion:updateGradInput(input[1], input[2])
   self.gradInput = {gradient * gradOutput[1], gradient.new(input[2]:size()):zero()}
   return self.gradInput
end

-- Sources before their readers, in the order that gives getParameters() its layout.
local function in_order(last)
   local sorted, stack, next_child = {}, {last}, {[last] = 1}
   while stack[1] do
      local node = stack[#stack]
      local source = node.children[next_child[node]]
      next_child[node] = next_child[node] + 1
      if not source then
         sorted[#sorted + 1] = table.remove(stack)
      elseif not next_child[source] then
         stack[#stack + 1], next_child[source] = source, 1
      end
   end
   return sorted, next_child
end

local Graph = core.stock_class('nn.gModule', 'nn.Container')
function Graph:__init(inputs, outputs)
   Container.__init(self)
   self.innode, self.outnode, self.nInputs = nngraph.Node{}, nngraph.Node{}, #inputs
   for _, node in ipairs(outputs) do self.outnode:add(node) end
   local entries = #inputs == 1 and {self.innode} or {self.innode:split(#inputs)}
   for i, node in ipairs(inputs) do node:add(entries[i]) end
   local reached
   self.forwardnodes, reached = in_order(self.outnode)
   for i, node in ipairs(inputs) do
      if not reached[node] then error(('input %d of the graph is not used'):format(i), 0) end
   end
   self.backwardnodes = {}
   for i, node in ipairs(self.forwardnodes) do
      if #node.children == 0 and node ~= self.innode then error('a node of the graph has no input', 0) end
      node.id, node.data.forwardNodeId = i, i
      self.modules[#self.modules + 1] = node.data.module
      self.backwardnodes[#self.forwardnodes - i + 1] = node
   end
   self.fg, self.bg = {nodes = self.forwardnodes}, {nodes = self.backwardnodes}
end
function Graph:replace(choose)
   local chosen = choose(self)
   self.modules = {}
   for _, node in ipairs(self.forwardnodes) do
      node.data.module = node.data.module and node.data.module:replace(choose)
      self.modules[#self.modules + 1] = node.data.module
   end
   return chosen
end
-- Early graphs have no list of modules.
function Graph:read(file)
   Module.read(self, file)
   self.modules = {}
   for _, node in ipairs(self.forwardnodes) do self.modules[#self.modules + 1] = node.data.module end
end

local function one_or_all(values, count) if count == 1 then return values[1] end return values end

function Graph:updateOutput(input)
   local results = {}
   for _, node in ipairs(self.forwardnodes) do
      local data, value = node.data, input
      if data ~= self.innode.data then
         data.input = {}
         for i, source in ipairs(data.mapindex) do data.input[i] = results[source] end
         value = one_or_all(data.input, #data.mapindex)
      end
      if data.nSplitOutputs and (type(value) ~= 'table' or #value ~= data.nSplitOutputs) then
         error(('the graph expects a table of %d values'):format(data.nSplitOutputs), 0)
      end
      if data.selectindex then
         value = value[data.selectindex]
      elseif data.module then
         value = data.module:updateOutput(value)
      end
      results[data] = value
   end
   self.output = results[self.outnode.data]
   return self.output
end

-- A missing or empty gradient is none at all.
local function plus(a, b)
   if b == nil or (torch.isTensor(b) and b:nElement() == 0) then return a or b end
   if a == nil or (torch.isTensor(a) and a:nElement() == 0) then return b end
   if type(a) ~= 'table' then return a + b end
   local total = {}
   for key, item in pairs(a) do total[key] = plus(item, b[key]) end
   for key, item in pairs(b) do total[key] = total[key] or item end
   return total
end

function Graph:updateGradInput(_, gradOutput)
   local totals = {[self.outnode.data] = gradOutput}
   for i = #self.forwardnodes, 1, -1 do
      local data = self.forwardnodes[i].data
      local gradient = totals[data]
      data.gradOutput = {gradient}
      if gradient and data ~= self.innode.data then
         if data.selectindex then
            gradient = {[data.selectindex] = gradient}
         elseif data.module then
            gradient = data.module:updateGradInput(one_or_all(data.input, #data.mapindex), gradient)
         end
         for j, source in ipairs(gradient and data.mapindex or {}) do
            totals[source] = plus(totals[source], #data.mapindex == 1 and gradient or gradient[j])
         end
      end
   end
   self.gradInput = totals[self.innode.data]
   return self.gradInput
end
function Graph:accGradParameters(_, _, scale)
   for i = #self.forwardnodes, 1, -1 do
      local data = self.forwardnodes[i].data
      if data.module and data.gradOutput[1] then
         data.module:accGradParameters(one_or_all(data.input, #data.mapindex), data.gradOutput[1], scale)
      end
   end
end

-- nngraph. A node's `data` has the fields that Torch7 saved, so saved graphs run as new ones do.
local core = ...
local Module, Container = core.classes['nn.Module'].methods, core.classes['nn.Container'].methods
nngraph = {setDebug = function() end, annotateNodes = function() end}
core.libraries[nngraph], core.served.nngraph = true, nngraph

-- For the data of each node, the annotations of the nodes that read it.
local readers = setmetatable({}, {__mode = 'k'})

local function is_node(value) return torch.isTypeOf(value, 'nngraph.Node') end
local function check_nodes(nodes, role)
   for i = 1, table.maxn(nodes) do
      if not is_node(nodes[i]) then
         local advice = torch.isTypeOf(nodes[i], 'nn.Module') and '. Call the layer to get its node' or ''
         error(('%s %d is %s, and not a node%s'):format(role, i, torch.type(nodes[i]), advice), 0)
      end
   end
end

-- The children of a node are its sources. Only among a graph's `forwardnodes` are they its readers.
local Node = core.stock_class('nngraph.Node')
function Node:__init(data)
   self.data, self.children, self.id = data, {}, 0
   data.mapindex, data.annotations = data.mapindex or {}, data.annotations or {}
   if not data.annotations._debugLabel then
      local frame = core.frames()[1]
      data.annotations._debugLabel = frame and ('[%s]:%d_'):format(frame.file:match('[^/]*$'), frame.line) or ''
   end
end
function Node:add(source)
   for _, earlier in ipairs(self.children) do
      if earlier == source then error('a node is given the same input twice', 0) end
   end
   table.insert(self.children, source)
   table.insert(self.data.mapindex, source.data)
   readers[source.data] = readers[source.data] or {}
   table.insert(readers[source.data], self.data.annotations)
   return self
end
function Node:annotate(annotations)
   for key, value in pairs(annotations) do self.data.annotations[key] = value end
   return self
end
function Node:graphNodeName()
   local name = self.data.annotations.name
   return name and ('%s (%d)'):format(name, self.id) or 'Node' .. self.id
end
function Node:label()
   local description = self.data.annotations.description
   return (description and 'desc = ' .. description .. '\\n' or '') .. (self.data.module and 'module = ' .. tostring(self.data.module) or '')
end
function Node:split(count)
   if count == 1 then return nngraph.JustElement()(self) end
   local whole, parts = nngraph.Node{nSplitOutputs = count}:add(self), {}
   for i = 1, count do
      parts[i] = nngraph.Node{selectindex = i, annotations = {_debugLabel = self.data.annotations._debugLabel .. '-' .. i}}:add(whole)
   end
   return unpack(parts)
end

function Module:__call__(...)
   local sources, gradOutput = ...
   -- Without nngraph, a call was a pass.
   if torch.isTensor(sources) or torch.type(sources) == 'table' and torch.isTensor(sources[1]) then
      self:forward(sources)
      if not gradOutput then return self.output end
      return self.output, self:backward(sources, gradOutput)
   end
   local count = select('#', ...)
   if count > 1 or (count == 1 and (type(sources) ~= 'table' or next(sources) == nil)) then
      error('a module takes one node, a table of nodes, or nothing', 0)
   end
   sources = torch.typename(sources) and {sources} or sources or {}
   check_nodes(sources, 'input')
   local node = nngraph.Node{module = self}
   for _, source in ipairs(sources) do node:add(source) end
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
   local loss = self.criterion:updateOutput(input[1], input[2])
   if torch.isTensor(input[1]) then self.output = self.output:typeAs(input[1]) end
   return self.output:resize(1):fill(loss)
end
function FromCriterion:updateGradInput(input, gradOutput)
   local gradient = nn.utils.recursiveCopy(nil, self.criterion:updateGradInput(input[1], input[2]))
   for _, part in ipairs(type(gradient) == 'table' and gradient or {gradient}) do part:mul(gradOutput[1]) end
   self.gradInput = {gradient, self.output.new(input[2]:size()):zero()}
   return self.gradInput
end

-- A table of one value, and that value.
local function only(list)
   if #list ~= 1 then error(('a table of one value is expected, and this has %d'):format(#list), 0) end
   return list[1]
end
local function as_list(value, list)
   list = type(list) == 'table' and list or {}
   list[1] = value
   return list
end
local function rewrapping(name, forward, backward)
   local class = core.stock_class(name, 'nn.Module')
   function class:updateOutput(input)
      self.output = forward(input, self.output)
      return self.output
   end
   function class:updateGradInput(_, gradOutput)
      self.gradInput = backward(gradOutput, self.gradInput)
      return self.gradInput
   end
end
rewrapping('nngraph.JustElement', only, as_list)
rewrapping('nngraph.JustTable', as_list, only)

-- One node whose value has the nesting of these tables of nodes.
function nngraph.nest(nodes)
   if is_node(nodes) then return nodes end
   if type(nodes) ~= 'table' or #nodes == 0 then error('nngraph.nest takes a node, or tables of nodes', 0) end
   if #nodes == 1 then return nngraph.JustTable()(nodes) end
   local parts = {}
   for i, item in ipairs(nodes) do parts[i] = nngraph.nest(item) end
   return nn.Identity()(parts)
end

-- The nodes that `root` leads to, each after its children.
local function children_first(root)
   local sorted, stack, next_child = {}, {root}, {[root] = 1}
   while stack[1] do
      local node = stack[#stack]
      local child = node.children[next_child[node]]
      next_child[node] = next_child[node] + 1
      if not child then
         sorted[#sorted + 1] = table.remove(stack)
      elseif not next_child[child] then
         stack[#stack + 1], next_child[child] = child, 1
      end
   end
   return sorted
end

-- The graph that ends in `last`, in both directions, and each node's twin in the forward one. Nodes
-- are numbered as a search by breadth meets their edges.
local function both_directions(last)
   local backward, forward, twin = {nodes = {}}, {nodes = {}}, {}
   local function number(graph, node)
      if graph.nodes[node.id] == node then return end
      table.insert(graph.nodes, node)
      node.id = #graph.nodes
   end
   number(backward, last)
   twin[last] = nngraph.Node(last.data)
   for _, reader in ipairs(backward.nodes) do
      for _, source in ipairs(reader.children) do
         twin[source] = twin[source] or nngraph.Node(source.data)
         table.insert(twin[source].children, twin[reader])
         number(backward, source)
         number(forward, twin[source])
         number(forward, twin[reader])
      end
   end
   return backward, forward, twin
end

local function check_connected(nodes, entry)
   local is_inside = {}
   for _, node in ipairs(nodes) do is_inside[node.data.annotations] = true end
   for _, node in ipairs(nodes) do
      if #node.children == 0 and node ~= entry then
         error(('the node made at %s has no input, and is not an input of the graph'):format(node.data.annotations._debugLabel), 0)
      end
      for _, reader in ipairs(readers[node.data] or {}) do
         if not is_inside[reader] then
            error(('the node made at %s leads to no output of the graph, so use it or remove it'):format(reader._debugLabel), 0)
         end
      end
   end
end

local Graph = core.stock_class('nn.gModule', 'nn.Container')
function Graph:__init(inputs, outputs)
   Container.__init(self)
   check_nodes(outputs, 'output')
   check_nodes(inputs, 'input')
   local entry, last = nngraph.Node{}, nngraph.Node{}
   for _, node in ipairs(outputs) do last:add(node) end
   local entries = #inputs == 1 and {entry} or {entry:split(#inputs)}
   for i, node in ipairs(inputs) do node:add(entries[i]) end
   local twin
   self.bg, self.fg, twin = both_directions(last)
   for i, node in ipairs(inputs) do
      if not twin[node] then error(('input %d of the graph is not used'):format(i), 0) end
   end
   local in_order, original = children_first(last), {}
   check_connected(in_order, entry)
   self.innode, self.outnode, self.nInputs, self.verbose = twin[entry], last, #inputs, false
   -- This order gives getParameters() its layout.
   self.forwardnodes, self.backwardnodes = {}, {}
   for i, node in ipairs(in_order) do
      self.forwardnodes[i], original[twin[node]], node.data.forwardNodeId = twin[node], node, twin[node].id
      self.modules[#self.modules + 1] = node.data.module
   end
   for i, node in ipairs(children_first(self.innode)) do self.backwardnodes[i] = original[node] end
end
function Graph:map(other, action)
   for i, node in ipairs(self.forwardnodes) do
      if node.data.module then action(node.data.module, other.forwardnodes[i].data.module) end
   end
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
-- Early graphs have no list of modules, and some were saved without their backward nodes.
function Graph:read(file)
   Module.read(self, file)
   local reversed = {}
   self.modules = {}
   for i, node in ipairs(self.forwardnodes) do
      self.modules[#self.modules + 1], reversed[#self.forwardnodes - i + 1] = node.data.module, node
   end
   self.backwardnodes = self.backwardnodes or reversed
end

local function one_or_all(values, count) if count == 1 then return values[1] end return values end

function Graph:updateOutput(input)
   local results = {}
   for _, node in ipairs(self.forwardnodes) do
      local data, value = node.data, input
      if data == self.innode.data then
         data.input = (self.nInputs or 1) > 1 and type(input) == 'table' and {unpack(input)} or {input}
      else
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

local function total_of(gradients)
   local total
   for _, gradient in ipairs(gradients) do total = plus(total, gradient) end
   return total
end

-- As in Torch7, a node sums the gradients that it was sent only when its turn comes.
function Graph:updateGradInput(_, gradOutput)
   for _, node in ipairs(self.backwardnodes) do node.data.gradOutput = {} end
   self.outnode.data.gradOutput[1] = gradOutput
   for _, node in ipairs(self.backwardnodes) do
      local data = node.data
      local gradient = total_of(data.gradOutput)
      data.gradOutput = {gradient}
      if gradient and data ~= self.innode.data then
         if data.selectindex then
            gradient = {[data.selectindex] = gradient}
         elseif data.module then
            gradient = data.module:updateGradInput(one_or_all(data.input, #data.mapindex), gradient)
         end
         for i, source in ipairs(gradient and data.mapindex or {}) do
            source.gradOutput[#source.gradOutput + 1] = #data.mapindex == 1 and gradient or gradient[i]
         end
      end
   end
   self.gradInput = self.innode.data.gradOutput[1]
   return self.gradInput
end
function Graph:accGradParameters(_, _, scale)
   for _, node in ipairs(self.backwardnodes) do
      local data = node.data
      if data.module and data.gradOutput[1] then
         data.module:accGradParameters(one_or_all(data.input, #data.mapindex), data.gradOutput[1], scale)
      end
   end
end

-- The containers, and the layers that only hand on tables and tensors. They run in Lua, so an
-- author's class can extend them or be their child.
local core = ...
local Module, utils = core.classes['nn.Module'].methods, nn.utils

local Container = core.stock_class('nn.Container', 'nn.Module')
function Container:__init()
   Module.__init(self)
   self.modules = {}
end
function Container:add(module)
   self.modules[#self.modules + 1] = module
   return self
end
function Container:get(index) return self.modules[index] end
function Container:size() return #self.modules end
function Container:applyToModules(action)
   for _, child in ipairs(self.modules) do action(child) end
end
function Container:rethrowErrors(child, _, method, ...) return child[method](child, ...) end
for name in ('zeroGradParameters updateParameters reset training evaluate clearState'):gmatch('%S+') do
   Container[name] = function(self, ...)
      for _, child in ipairs(self.modules) do
         if child[name] then child[name](child, ...) end
      end
      if name == 'training' or name == 'evaluate' then Module[name](self) end
      return name == 'clearState' and Module.clearState(self) or nil
   end
end
function Container:share(other, ...)
   for i, child in ipairs(self.modules) do
      if child.share then child:share(other.modules[i], ...) end
   end
   return self
end
function Container:parameters()
   local values, gradients = {}, {}
   for _, child in ipairs(self.modules or {}) do
      local own, theirs
      if child.parameters then own, theirs = child:parameters() end
      for i, value in ipairs(own or {}) do
         values[#values + 1] = value
         gradients[#values] = theirs and theirs[i]
      end
   end
   return values, gradients
end

local BACKWARD_METHODS = {'updateGradInput', 'accGradParameters', 'accUpdateGradParameters', 'backward'}
local GIVES_GRADIENT = {updateGradInput = true, backward = true}

-- A container says what each child is fed, and how their gradients come together. The backward
-- methods differ only in what they ask of a child.
local function container(name, parent, routes, gather)
   local class = core.stock_class(name, parent)
   local function run(method)
      return function(self, input, gradOutput, scale)
         local gradients = {}
         for i, route in ipairs(routes(self, input, gradOutput)) do
            gradients[i] = route[1][method](route[1], route[2], route[3], scale or 1)
         end
         if GIVES_GRADIENT[method] then self.gradInput = gather(self, input, gradients) end
         return self.gradInput
      end
   end
   for _, method in ipairs(BACKWARD_METHODS) do class[method] = run(method) end
   return class
end
local function summed(self, input, gradients)
   local total = utils.recursiveFill(utils.recursiveResizeAs(self.gradInput, input), 0)
   local function add(into, from)
      if type(from) == 'table' then
         for key, item in pairs(from) do
            if into[key] then add(into[key], item) end
         end
      elseif torch.isTensor(from) and from:nElement() > 0 then
         into:add(from)
      end
   end
   for i = 1, table.maxn(gradients) do add(total, gradients[i]) end
   return total
end
local function listed(_, _, gradients) return gradients end
local function each(pick)
   return function(self, input, gradOutput)
      local routes = {}
      for i, child in ipairs(self.modules) do routes[i] = {child, pick(i, input, gradOutput)} end
      return routes
   end
end

local Sequential = core.stock_class('nn.Sequential', 'nn.Container')
function Sequential:__len() return #self.modules end
function Sequential:insert(module, index)
   table.insert(self.modules, index or #self.modules + 1, module)
   self.output, self.gradInput = self.modules[#self.modules].output, self.modules[1].gradInput
end
function Sequential:add(module)
   assert(module, 'nn.Sequential was given nil, and not a module')
   Sequential.insert(self, module)
   return self
end
function Sequential:remove(index)
   assert(table.remove(self.modules, index or #self.modules), 'index out of range')
   local first, last = self.modules[1], self.modules[#self.modules]
   self.output, self.gradInput = last and last.output or torch.Tensor(), first and first.gradInput or torch.Tensor()
end
function Sequential:updateOutput(input)
   for _, child in ipairs(self.modules) do input = child:updateOutput(input) end
   self.output = input
   return input
end
for _, method in ipairs(BACKWARD_METHODS) do
   Sequential[method] = function(self, input, gradient, scale)
      for i = #self.modules, 1, -1 do
         local child = self.modules[i]
         local result = child[method](child, i == 1 and input or self.modules[i - 1].output, gradient, scale or 1)
         if method == 'backward' then child.gradInput = result end
         if GIVES_GRADIENT[method] then gradient = result else gradient = child.gradInput end
      end
      if GIVES_GRADIENT[method] then self.gradInput = gradient end
      return self.gradInput
   end
end

local function table_maker(class, pick)
   function class:__init()
      Container.__init(self)
      self.output, self.gradInput = {}, {}
   end
   function class:updateOutput(input)
      if type(self.output) ~= 'table' then self.output = {} end
      for i, child in ipairs(self.modules) do self.output[i] = child:updateOutput(pick(input, i)) end
      return self.output
   end
end
table_maker(container('nn.ConcatTable', 'nn.Container', each(function(i, x, grad) return x, grad[i] end), summed),
   function(input) return input end)
local item_routes = each(function(i, x, grad) return x[i], grad[i] end)
table_maker(container('nn.ParallelTable', 'nn.Container', item_routes, listed), function(input, i) return input[i] end)

-- The part of a joined tensor that belongs to each of `parts`. A smaller part lies in the middle.
local function windows(joined, parts, dimension)
   local found, first = {}, 1
   for i, part in ipairs(parts) do
      local window = joined:narrow(dimension, first, part:size(dimension))
      for axis = 1, part:dim() == joined:dim() and part:dim() or 0 do
         local spare = window:size(axis) - part:size(axis)
         if spare > 0 then window = window:narrow(axis, math.floor(spare / 2) + 1, part:size(axis)) end
      end
      found[i], first = window, first + part:size(dimension)
   end
   return found
end
-- Joins tensors in `self.output`. Only with `pads` may they differ in size on the other axes.
local function join(self, parts, dimension, pads)
   local sizes = parts[1]:size():totable()
   for i = 2, #parts do
      for axis = 1, pads and #sizes or 0 do
         if axis ~= dimension then sizes[axis] = math.max(sizes[axis], parts[i]:size(axis)) end
      end
      sizes[dimension] = sizes[dimension] + parts[i]:size(dimension)
   end
   if torch.type(self.output) ~= parts[1]:type() then self.output = parts[1].new() end
   self.output:resize(unpack(sizes))
   if pads then
      for i, window in ipairs(windows(self.output:zero(), parts, dimension)) do window:copy(parts[i]) end
      return self.output
   end
   local first = 1
   for _, part in ipairs(parts) do
      self.output:narrow(dimension, first, part:size(dimension)):copy(part)
      first = first + part:size(dimension)
   end
   return self.output
end
local function outputs_of(self, count)
   local found = {}
   for i = 1, count do found[i] = self.modules[i].output end
   return found
end

local Concat = container('nn.Concat', 'nn.Container', function(self, input, gradOutput)
   local routes = windows(gradOutput, outputs_of(self, #self.modules), self.dimension)
   for i, window in ipairs(routes) do routes[i] = {self.modules[i], input, window} end
   return routes
end, summed)
function Concat:__init(dimension)
   Container.__init(self)
   self.dimension = dimension
end
local function concatenating(pads)
   return function(self, input)
      local parts = {}
      for i, child in ipairs(self.modules) do parts[i] = child:updateOutput(input) end
      return join(self, parts, self.dimension, pads)
   end
end
Concat.updateOutput = concatenating(false)
core.stock_class('nn.DepthConcat', 'nn.Concat').updateOutput = concatenating(true)

local Parallel = container('nn.Parallel', 'nn.Container', function(self, input, gradOutput)
   local routes = windows(gradOutput, outputs_of(self, input:size(self.inputDimension)), self.outputDimension)
   for i, window in ipairs(routes) do routes[i] = {self.modules[i], input:select(self.inputDimension, i), window} end
   return routes
end, function(self, input, gradients)
   local whole = input.new(input:size()):zero()
   for i = 1, input:size(self.inputDimension) do
      if gradients[i] then whole:select(self.inputDimension, i):copy(gradients[i]) end
   end
   return utils.recursiveCopy(torch.type(self.gradInput) == whole:type() and self.gradInput or nil, whole)
end)
function Parallel:__init(inputDimension, outputDimension)
   Container.__init(self)
   self.inputDimension, self.outputDimension = inputDimension, outputDimension
end
function Parallel:updateOutput(input)
   local parts, count = {}, input:size(self.inputDimension)
   if count > #self.modules then error(('nn.Parallel got %d slices for %d layers'):format(count, #self.modules), 0) end
   for i = 1, count do parts[i] = self.modules[i]:updateOutput(input:select(self.inputDimension, i)) end
   return join(self, parts, self.outputDimension, false)
end

local MapTable = container('nn.MapTable', 'nn.Container', function(self, input, gradOutput)
   return {unpack(item_routes(self, input, gradOutput), 1, #input)}
end, listed)
function MapTable:__init(module, shared)
   Container.__init(self)
   self.output, self.gradInput, self.shared = {}, {}, shared == nil or shared
   self:add(module)
end
function MapTable:add(module)
   self.module, self.modules[1] = module, module
   return self
end
local function extend(self, count)
   self.modules[1] = self.module
   for i = #self.modules + 1, count do
      self.modules[i] = self.shared == false and self.module:clone() or self.module:sharedClone()
   end
end
function MapTable:resize(count)
   extend(self, count)
   for i = #self.modules, count + 1, -1 do self.modules[i] = nil end
end
function MapTable:updateOutput(input)
   extend(self, #input)
   self.output = {}
   for i, item in ipairs(input) do self.output[i] = self.modules[i]:updateOutput(item) end
   return self.output
end
-- Clones that share their weights take one step between them.
function MapTable:updateParameters(rate)
   if self.shared == false then Container.updateParameters(self, rate) else self.module:updateParameters(rate) end
end
function MapTable:clearState()
   self:resize(1)
   return Container.clearState(self)
end

local function first(_, _, gradients) return gradients[1] end
local Decorator = container('nn.Decorator', 'nn.Container', function(self, input, gradOutput)
   return {{self.modules[1] or self.module, input, gradOutput}}
end, first)
function Decorator:__init(module)
   Container.__init(self)
   self.modules[1] = module
end
function Decorator:updateOutput(input)
   self.output = (self.modules[1] or self.module):updateOutput(input)
   return self.output
end
for name in ('Serial GPU'):gmatch('%S+') do core.stock_class('nn.' .. name, 'nn.Decorator') end

local Profile = core.stock_class('nn.Profile', 'nn.Decorator')
function Profile:__init(module, interval, name)
   Decorator.__init(self, module)
   self.module, self.print_interval, self.name = module, interval or 100, name or torch.type(module)
   self.numFwds, self.numBwds, self.summedFwdTime, self.summedBwdTime = 0, 0, 0, 0
end

local NaN, last_id = core.stock_class('nn.NaN', 'nn.Decorator'), 0
function NaN:__init(module, id)
   Decorator.__init(self, module)
   if not id then last_id = last_id + 1 end
   self.id = id or last_id
end
local function reject_nan(self, what, value)
   for _, x in ipairs(select(2, core.reachable(value))) do
      if x:nElement() > 0 and x:ne(x):any() then error(('%s has a NaN in its %s'):format(tostring(self), what), 0) end
   end
end
core.after(NaN, 'updateOutput', function(self) reject_nan(self, 'output', self.output) end)
core.after(NaN, 'updateGradInput', function(self) reject_nan(self, 'gradInput', self.gradInput) end)
core.after(NaN, 'accGradParameters', function(self) reject_nan(self, 'gradients', (select(2, self:parameters()))) end)
NaN.backward = Module.backward

-- Its child keeps its type when the model is cast. It may cast what goes in and what comes out.
local function first_type(value)
   local x = select(2, core.reachable(value))[1]
   return x and x:type()
end
local function cast(value, name, buffer)
   if torch.isTensor(value) then
      if torch.type(buffer) ~= name then buffer = torch.Tensor():type(name) end
      return value:nElement() > 0 and buffer:resize(value:size()):copy(value) or buffer
   end
   local items = {}
   for key, item in pairs(value) do items[key] = cast(item, name, type(buffer) == 'table' and buffer[key]) end
   return items
end
local function for_child(self, value, casts)
   return casts and first_type(value) ~= self.moduleType and cast(value, self.moduleType) or value
end
local DontCast = container('nn.DontCast', 'nn.Decorator', function(self, input, gradOutput)
   return {{self.modules[1], for_child(self, input, self.castin), for_child(self, gradOutput, self.castout)}}
end, function(self, _, gradients)
   return self.castin and cast(gradients[1], first_type(self.gradInput), self.gradInput) or gradients[1]
end)
function DontCast:__init(module, castin, castout, moduleType)
   Decorator.__init(self, module)
   self.castin, self.castout, self.moduleType = castin, castout == nil and castin or castout, moduleType
   if self.castin or self.castout then self.moduleType = moduleType or first_type(module.output) or first_type((module:parameters())) end
end
function DontCast:updateOutput(input)
   local output = self.modules[1]:updateOutput(for_child(self, input, self.castin))
   self.output = self.castout and cast(output, first_type(self.output), self.output) or output
   return self.output
end
function DontCast:type(name)
   if name and self.castout then self.output = cast(self.output, name) end
   if name and self.castin then self.gradInput = cast(self.gradInput, name) end
   return self
end

local DataParallelTable = core.stock_class('nn.DataParallelTable', 'nn.Decorator')
function DataParallelTable:__init(dimension)
   Container.__init(self)
   self.dimension = dimension
end
function DataParallelTable:add(module)
   self.modules[1] = self.modules[1] or module
   return self
end
function DataParallelTable:threads() return self end
function DataParallelTable:syncParameters() end

-- The leading axes as one, so that `rank` are left.
local function folded(x, rank)
   local sizes = {-1}
   for i = 2, rank do sizes[i] = x:size(x:dim() - rank + i) end
   return x:dim() > rank and x:contiguous():view(unpack(sizes)) or x
end
local function viewing(buffer, x) return torch.type(buffer) == x:type() and buffer:set(x) or x.new(x) end
local Bottle = container('nn.Bottle', 'nn.Decorator', function(self, input, gradOutput)
   return {{self.modules[1], folded(input, self.nInputDim), folded(gradOutput, self.nOutputDim)}}
end, function(self, input, gradients)
   return gradients[1] and viewing(self.gradInput, input:dim() > self.nInputDim and gradients[1]:contiguous():viewAs(input) or gradients[1])
end)
function Bottle:__init(module, nInputDim, nOutputDim)
   Decorator.__init(self, module)
   self.nInputDim = nInputDim or 2
   self.nOutputDim = nOutputDim or self.nInputDim
   self.dimDelta = self.nInputDim - self.nOutputDim
end
function Bottle:updateOutput(input)
   local output = self.modules[1]:updateOutput(folded(input, self.nInputDim))
   if input:dim() > self.nInputDim then
      local sizes = {unpack(input:size():totable(), 1, input:dim() - self.nInputDim + 1)}
      for i = 2, output:dim() do sizes[#sizes + 1] = output:size(i) end
      output = output:contiguous():view(unpack(sizes))
   end
   self.output = torch.isTensor(output) and viewing(self.output, output) or output
   return self.output
end

-- `input_map` has the nesting of the input, with each tensor's position in the output. Both are
-- replaced only when the input holds other tensors than it last did.
local FlattenTable = core.stock_class('nn.FlattenTable', 'nn.Module')
function FlattenTable:__init()
   Module.__init(self)
   self.output, self.input_map, self.gradInput = {}, {}, {}
end
local function nested_like(value, replace)
   if type(value) ~= 'table' then return replace(value) end
   local items = {}
   for i, item in ipairs(value) do items[i] = nested_like(item, replace) end
   return items
end
local function is_equal(a, b)
   if type(a) ~= 'table' or type(b) ~= 'table' then return a == b end
   for i = 1, math.max(#a, #b) do
      if not is_equal(a[i], b[i]) then return false end
   end
   return true
end
function FlattenTable:updateOutput(input)
   if type(input) ~= 'table' then error('nn.FlattenTable takes a table', 0) end
   local flat = {}
   local positions = nested_like(input, function(x)
      flat[#flat + 1] = x
      return #flat
   end)
   if not (is_equal(flat, self.output) and is_equal(positions, self.input_map)) then self.output, self.input_map = flat, positions end
   return self.output
end
function FlattenTable:updateGradInput(input, gradOutput)
   local position = 0
   self.gradInput = nested_like(input, function()
      position = position + 1
      return gradOutput[position]
   end)
   return self.gradInput
end

local Identity = core.stock_class('nn.Identity', 'nn.Module')
function Identity:updateOutput(input)
   self.output = input
   return input
end
function Identity:updateGradInput(_, gradOutput)
   self.gradInput = gradOutput
   return gradOutput
end

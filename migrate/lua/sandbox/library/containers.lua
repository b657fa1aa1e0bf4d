-- The containers that authors subclass, or whose children they read.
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

-- A container says what each child is fed, and how their gradients come together. The three
-- backward methods differ only in what they ask of a child.
local function container(name, parent, routes, gather)
   local class = core.stock_class(name, parent)
   local function run(method)
      return function(self, input, gradOutput, scale)
         local gradients = {}
         for i, route in ipairs(routes(self, input, gradOutput)) do
            gradients[i] = route[1][method](route[1], route[2], route[3], scale or 1)
         end
         if method ~= 'accGradParameters' then self.gradInput = gather(self, input, gradients) end
         return self.gradInput
      end
   end
   for method in ('updateGradInput accGradParameters backward'):gmatch('%S+') do class[method] = run(method) end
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
   for _, gradient in pairs(gradients) do add(total, gradient) end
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
   if self.modules[1] then self.output = self.modules[#self.modules].output end
end
function Sequential:updateOutput(input)
   for _, child in ipairs(self.modules) do input = child:updateOutput(input) end
   self.output = input
   return input
end
for method in ('updateGradInput accGradParameters backward'):gmatch('%S+') do
   Sequential[method] = function(self, input, gradient, scale)
      for i = #self.modules, 1, -1 do
         local child = self.modules[i]
         local result = child[method](child, i == 1 and input or self.modules[i - 1].output, gradient, scale or 1)
         if method == 'backward' then child.gradInput = result end
         if method == 'accGradParameters' then gradient = child.gradInput else gradient = result end
      end
      if method ~= 'accGradParameters' then self.gradInput = gradient end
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

local Concat = container('nn.Concat', 'nn.Container', function(self, input, gradOutput)
   local routes, first = {}, 1
   for i, child in ipairs(self.modules) do
      local size = child.output:size(self.dimension)
      routes[i], first = {child, input, gradOutput:narrow(self.dimension, first, size)}, first + size
   end
   return routes
end, summed)
function Concat:__init(dimension)
   Container.__init(self)
   self.dimension = dimension
end
function Concat:updateOutput(input)
   local parts = {}
   for i, child in ipairs(self.modules) do parts[i] = child:updateOutput(input) end
   self.output = torch.cat(parts, self.dimension)
   return self.output
end

local MapTable = container('nn.MapTable', 'nn.Container', function(self, input, gradOutput)
   return {unpack(item_routes(self, input, gradOutput), 1, #input)}
end, listed)
function MapTable:__init(module, shared)
   Container.__init(self)
   self.output, self.gradInput, self.shared = {}, {}, shared ~= false
   self.module, self.modules[1] = module, module
end
function MapTable:add(module)
   self.module, self.modules[1] = module, module
   return self
end
function MapTable:updateOutput(input)
   self.output = {}
   for i, item in ipairs(input) do
      self.modules[i] = self.modules[i] or i == 1 and self.module
         or self.shared == false and self.module:clone() or self.module:sharedClone()
      self.output[i] = self.modules[i]:updateOutput(item)
   end
   return self.output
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
for name in ('Serial NaN Profile GPU'):gmatch('%S+') do core.stock_class('nn.' .. name, 'nn.Decorator') end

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
local Bottle = container('nn.Bottle', 'nn.Container', function(self, input, gradOutput)
   return {{self.modules[1], folded(input, self.nInputDim), folded(gradOutput, self.nOutputDim)}}
end, function(_, input, gradients) return gradients[1] and gradients[1]:contiguous():viewAs(input) end)
function Bottle:__init(module, nInputDim, nOutputDim)
   Decorator.__init(self, module)
   self.nInputDim = nInputDim or 2
   self.nOutputDim = nOutputDim or self.nInputDim
end
function Bottle:updateOutput(input)
   self.output = self.modules[1]:updateOutput(folded(input, self.nInputDim))
   if input:dim() > self.nInputDim then
      local sizes = {unpack(input:size():totable(), 1, input:dim() - self.nInputDim + 1)}
      for i = 2, self.output:dim() do sizes[#sizes + 1] = self.output:size(i) end
      self.output = self.output:contiguous():view(unpack(sizes))
   end
   return self.output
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

local function weighted_sum(name, is_parallel)
   local class = core.stock_class(name, 'nn.Criterion')
   local function given(self, i, input, target)
      if not is_parallel then return input, target end
      if self.repeatTarget then return input[i], target end
      return input[i], target[i]
   end
   function class:__init(repeatTarget)
      nn.Criterion.__init(self)
      self.criterions, self.weights, self.repeatTarget = {}, {}, repeatTarget
   end
   function class:add(criterion, weight)
      self.criterions[#self.criterions + 1], self.weights[#self.criterions + 1] = criterion, weight or 1
      return self
   end
   function class:updateOutput(input, target)
      self.output = 0
      for i, term in ipairs(self.criterions) do
         self.output = self.output + self.weights[i] * term:updateOutput(given(self, i, input, target))
      end
      return self.output
   end
   function class:updateGradInput(input, target)
      self.gradInput = utils.recursiveFill(utils.recursiveResizeAs(self.gradInput, input), 0)
      for i, term in ipairs(self.criterions) do
         local gradient = term:updateGradInput(given(self, i, input, target))
         utils.recursiveAdd(is_parallel and self.gradInput[i] or self.gradInput, self.weights[i], gradient)
      end
      return self.gradInput
   end
end
weighted_sum('nn.ParallelCriterion', true)
weighted_sum('nn.MultiCriterion', false)

-- nn.Module, nn.Criterion and nn.utils.
local core = ...
local host = core.host
nn = core.on_demand({}, 'nn.')
local function nothing() end

local Module = core.stock_class('nn.Module')
function Module:__init()
   self.output, self.gradInput = torch.Tensor(), torch.Tensor()
   self._type = self.output:type()
end
function Module:updateOutput() return self.output end
function Module:updateGradInput() return self.gradInput end
Module.accGradParameters, Module.reset = nothing, nothing
function Module:forward(input) return self:updateOutput(input) end
function Module:backward(input, gradOutput, scale)
   self:updateGradInput(input, gradOutput)
   self:accGradParameters(input, gradOutput, scale or 1)
   return self.gradInput
end
function Module:backwardUpdate(input, gradOutput, rate)
   self:updateGradInput(input, gradOutput)
   self:accUpdateGradParameters(input, gradOutput, rate)
   return self.gradInput
end

-- A descent step in place of the sums of gradients: for one call each weight stands as its own sum.
function core.step_directly(layer, holders, input, gradOutput, rate)
   local sums = {}
   for _, holder in ipairs(holders) do
      for name, total in ('weight=gradWeight bias=gradBias diagCov=gradDiagCov'):gmatch('(%a+)=(%a+)') do
         table.insert(sums, 1, {holder, total, holder[total]})
         holder[total] = holder[name]
      end
   end
   layer:accGradParameters(input, gradOutput, -rate)
   for _, sum in ipairs(sums) do sum[1][sum[2]] = sum[3] end
end
function Module:defaultAccUpdateGradParameters(...) core.step_directly(self, {self}, ...) end
function Module:sharedAccUpdateGradParameters(input, gradOutput, rate)
   if not self:parameters() then return end
   self:zeroGradParameters()
   self:accGradParameters(input, gradOutput, 1)
   self:updateParameters(rate)
end
function Module:accUpdateGradParameters(...)
   self[(self.shared and 'shared' or 'default') .. 'AccUpdateGradParameters'](self, ...)
end

function Module:parameters()
   local values, gradients = {}, {}
   for name, gradient in ('weight=gradWeight bias=gradBias'):gmatch('(%a+)=(%a+)') do
      if self[name] then
         values[#values + 1] = self[name]
         gradients[#values] = self[gradient]
      end
   end
   if values[1] then return values, gradients end
end
function Module:zeroGradParameters()
   for _, gradient in pairs(select(2, self:parameters()) or {}) do gradient:zero() end
end
function Module:updateParameters(rate)
   local values, gradients = self:parameters()
   for i, value in ipairs(values or {}) do value:add(-rate, gradients[i]) end
end
function Module.flatten(tensors) return host('flatten', false, tensors or {}) end
function Module:getParameters()
   local values, gradients = self:parameters()
   return Module.flatten(values), Module.flatten(gradients)
end
function Module:training() self.train = true end
function Module:evaluate() self.train = false end
function Module:share(other, ...)
   for _, name in ipairs{...} do
      if self[name] ~= nil then
         self[name]:set(other[name])
         self.shared, other.shared = true, true
      end
   end
   return self
end
function Module:clone(...)
   local copy = core.deep_copy(self)
   if ... then copy:share(self, ...) end
   return copy
end
function Module:sharedClone()
   -- The very same tensors, so that getParameters() on either moves both.
   local copy, own = self:clone(), self:listModules()
   for i, module in ipairs(copy:listModules()) do
      for _, name in ipairs{'weight', 'bias', 'gradWeight', 'gradBias'} do module[name] = own[i][name] end
   end
   return copy
end
Module.stepClone = Module.sharedClone
function Module:read(file)
   for key, value in pairs(file:readObject()) do self[key] = value end
end
function Module:clearState() return nn.utils.clear(self, 'output', 'gradInput') end
function Module:apply(action)
   action(self)
   for _, child in ipairs(self.modules or {}) do child:apply(action) end
end
function Module:replace(choose)
   local chosen = choose(self)
   for i, child in ipairs(self.modules or {}) do self.modules[i] = child:replace(choose) end
   return chosen
end
function Module:listModules()
   local found = {}
   Module.apply(self, function(module) found[#found + 1] = module end)
   return found
end
function Module:findModules(name, container)
   local found, containers = {}, {}
   local function visit(module, holder)
      if torch.typename(module) == name then
         found[#found + 1], containers[#containers + 1] = module, holder
      end
      for _, child in ipairs(module.modules or {}) do visit(child, module) end
   end
   visit(self, container or self)
   return found, containers
end
for name in ('forget remember'):gmatch('%S+') do
   Module[name] = function(self, ...)
      for _, child in ipairs(self.modules or {}) do
         if child[name] then child[name](child, ...) end
      end
      return self
   end
end

local Criterion = core.stock_class('nn.Criterion')
function Criterion:__init() self.output, self.gradInput = 0, torch.Tensor() end
Criterion.updateOutput, Criterion.updateGradInput, Criterion.clone = nothing, nothing, Module.clone
function Criterion:forward(...)
   if core.on_loss then core.on_loss('forward') end
   return self:updateOutput(...)
end
function Criterion:backward(...)
   if core.on_loss then core.on_loss('backward') end
   return self:updateGradInput(...)
end
function Criterion:__call__(input, target)
   self.output, self.gradInput = self:forward(input, target), self:backward(input, target)
   return self.output, self.gradInput
end

-- Casting. Tensors that shared memory still do, if they are cast with one `cache`.
nn.utils = {}
local function is_layer(value) return torch.isTypeOf(value, 'nn.Module') or torch.isTypeOf(value, 'nn.Criterion') end
local function cast_tensor(x, name, cache)
   if x:type() == name then return x end
   if not cache[x] and x:nElement() > 0 then
      local storage = x:storage()
      local key = torch.pointer(storage)
      -- The old storage is kept, so that no other gets its address.
      cache[key] = cache[key] or {old = storage, new = x.new(storage):type(name)}
      cache[x] = cache[key].new.new(cache[key].new:storage(), x:storageOffset(), x:size(), x:stride())
   end
   cache[x] = cache[x] or x:type(name)
   return cache[x]
end
function nn.utils.recursiveType(value, name, cache)
   cache = cache or {}
   if torch.isTensor(value) then return cast_tensor(value, name, cache) end
   if type(value) ~= 'table' or cache[value] or core.libraries[value] then return value end
   if is_layer(value) then
      value:type(name, cache)
      return value
   end
   local pending = {value}
   cache[value] = true
   for _, holder in ipairs(pending) do
      for key, item in next, holder do
         if type(item) == 'table' and not (is_layer(item) or cache[item] or core.libraries[item]) then
            cache[item], pending[#pending + 1] = true, item
         else
            holder[key] = nn.utils.recursiveType(item, name, cache)
         end
      end
   end
   return value
end
for _, class in ipairs{Module, Criterion} do
   function class:type(name, cache)
      if not name then return self._type end
      cache = cache or {}
      if cache[self] then return self end
      cache[self] = true
      local fields = {}
      for key, value in next, self do fields[key] = value end
      for key, value in next, nn.utils.recursiveType(fields, name, cache) do self[key] = value end
      self._type = name
      return self
   end
   for method, kind in pairs{float = 'Float', double = 'Double', cuda = 'Cuda', cudaHalf = 'CudaHalf'} do
      class[method] = function(self, ...) return self:type('torch.' .. kind .. 'Tensor', ...) end
   end
end

local function nested(leaf)
   local function walk(into, from, ...)
      if type(from) ~= 'table' then
         return leaf(torch.isTensor(into) and into or from.new(), from, ...), from
      end
      into = type(into) == 'table' and into or {into}
      for key, item in pairs(from) do into[key] = walk(into[key], item, ...) end
      for key in pairs(into) do
         if from[key] == nil then into[key] = nil end
      end
      return into, from
   end
   return walk
end
nn.utils.recursiveResizeAs = nested(function(into, from) return into:resizeAs(from) end)
nn.utils.recursiveCopy = nested(function(into, from) return into:resizeAs(from):copy(from) end)
function nn.utils.recursiveFill(into, value)
   if type(into) ~= 'table' then return into:fill(value) end
   for _, item in pairs(into) do nn.utils.recursiveFill(item, value) end
   return into
end
function nn.utils.recursiveAdd(into, scale, from)
   if from == nil then scale, from = 1, scale end
   if type(from) ~= 'table' then return into:add(scale, from), from end
   for key, item in pairs(from) do nn.utils.recursiveAdd(into[key], scale, item) end
   return into, from
end
function nn.utils.addSingletonDimension(...)
   local view, x, dimension = ...
   if not torch.isTensor(x) then view, x, dimension = view.new(), view, x end
   if dimension and (dimension < 1 or dimension > x:dim() + 1) then
      error(('a tensor of %d axes cannot get a new one at %d'):format(x:dim(), dimension), 0)
   end
   local sizes, strides = x:size():totable(), x:stride():totable()
   table.insert(sizes, dimension or 1, 1)
   table.insert(strides, dimension or 1, 1)
   return view:set(x:storage(), x:storageOffset(), torch.LongStorage(sizes), torch.LongStorage(strides))
end
function nn.utils.contiguousView(view, x, ...) return (view or x.new()):view(x:contiguous(), ...) end
function nn.utils.clear(self, first, ...)
   for _, name in ipairs(type(first) == 'table' and first or {first, ...}) do
      local value = self[name]
      self[name] = torch.isTensor(value) and value.new() or type(value) == 'table' and {} or nil
   end
   return self
end

core.served.nn, core.served.cunn = nn, nn

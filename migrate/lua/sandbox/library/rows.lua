-- Declares a stock class by one row. The passes come from the shims.
--
-- A row names the arguments, each as the field that keeps it, or `_` for none. A default after `=`
-- is a literal or an earlier field. It stands in for nil, and also for false unless it is `true`.
-- The fields after a `;` are no arguments: Torch7 ignored whatever came there.
local core = ...

local function default_of(layer, text)
   if text == 'true' or text == 'false' then return text == 'true' end
   return tonumber(text) or text:match("^'(.*)'$") or rawget(layer, text)
end
local function set_fields(layer, fields, ...)
   local position = 0
   for field, default in fields:gmatch('([%w_]+)=?(%S*)') do
      position = position + 1
      local value = select(position, ...)
      if default ~= '' and (value == nil or (value == false and default ~= 'true')) then value = default_of(layer, default) end
      if field ~= '_' then layer[field] = value end
   end
end

local ROOTS = {['nn.Module'] = true, ['nn.Container'] = true, ['nn.Criterion'] = true}
local function root_of(name)
   while not ROOTS[name] do name = core.classes[name].parent.name end
   return core.classes[name].methods
end

-- `finish` gets the layer and all the arguments. Gives the methods of the last class named.
function core.row(names, fields, finish, parent)
   local arguments, constants = fields:match('([^;]*);?(.*)')
   local class
   for name in names:gmatch('%S+') do
      name = name:find('.', 1, true) and name or 'nn.' .. name
      local base = parent or (name:find('Criterion$') and 'nn.Criterion' or 'nn.Module')
      class = core.serve(core.stock_class(name, base), name)
      function class:__init(...)
         root_of(base).__init(self)
         set_fields(self, arguments, ...)
         set_fields(self, constants)
         if finish then finish(self, ...) end
      end
   end
   return class
end

-- Gives a layer a tensor of these sizes, and one for the sum of its gradients.
function core.parameter(layer, name, ...)
   layer[name] = torch.Tensor(...)
   layer['grad' .. name:sub(1, 1):upper() .. name:sub(2)] = layer[name]:clone():zero()
end

-- Sizes that were given one by one, or as a storage.
function core.sizes_of(...)
   return torch.isStorage((...)) and torch.LongStorage((...):totable()) or torch.LongStorage{...}
end

-- A method that sets a field to its argument, or to `fixed`, and gives the layer.
function core.setter(field, fixed)
   return function(self, value)
      if fixed ~= nil then value = fixed end
      self[field] = value
      return self
   end
end

local function no_bias(self)
   self.bias, self.gradBias = nil, nil
   return self
end

-- A row with a weight and a bias. `shapes` gives the sizes of both, and `fan_in` the number of
-- inputs that set the range of their first values.
function core.weighted(names, fields, shapes, fan_in, parent)
   local class
   for name in names:gmatch('%S+') do
      class = core.row(name, fields, function(self, ...)
         local weight, bias = shapes(self, ...)
         if weight then core.parameter(self, 'weight', unpack(weight)) end
         if bias then core.parameter(self, 'bias', unpack(bias)) end
         self:reset()
      end, parent)
      class.noBias = no_bias
      function class:reset(deviation)
         local bound = deviation and deviation * math.sqrt(3) or 1 / math.sqrt(fan_in(self))
         if self.weight then self.weight:uniform(-bound, bound) end
         if self.bias then self.bias:uniform(-bound, bound) end
         return self
      end
   end
   return class
end

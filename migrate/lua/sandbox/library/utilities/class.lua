-- Penlight's `class`. A class is the metatable of its objects, and starts as a copy of its base.
local core = ...
local serving = core.utility('serving')

local function is_a(object, wanted)
   local class = getmetatable(object)
   if wanted == nil then return class end
   while type(class) == 'table' and class ~= wanted do class = rawget(class, '_base') end
   return class == wanted
end

-- The nearest class, from this one up, that has a constructor.
local function with_constructor(class)
   while class and not rawget(class, '_init') do class = rawget(class, '_base') end
   return class
end

-- While a constructor runs, `self:super(...)` runs the one above it.
local function initialise(class, object, ...)
   local above = with_constructor(rawget(class, '_base'))
   rawset(object, 'super', above and function(_, ...) initialise(above, object, ...) end)
   local result = class._init(object, ...)
   rawset(object, 'super', nil)
   return result
end

local function construct(class, ...)
   for _, hook in ipairs{'_create', '_post_init'} do
      if rawget(class, hook) then serving.unsupported('pl.class', 'with the hook ' .. hook) end
   end
   local object, owner = setmetatable({}, class), with_constructor(class)
   if owner and owner ~= class and owner ~= class._base then
      serving.unsupported('pl.class', 'with a constructor only in the base of a base')
   end
   local result = owner and initialise(owner, object, ...)
   return owner == class and result and setmetatable(result, class) or object
end

-- Takes a base class, or a plain table that becomes the class.
local define = serving.checked('pl.class', 'table|nil, nil, nil', function(given)
   local class, base = {}, given
   if given and not getmetatable(given) then class, base = given, given._base end
   if base and (rawget(base, '_class_init') or base == core.utility('list')) then
      serving.unsupported('pl.class', 'with a List or a _class_init hook in its base')
   end
   for name, member in next, base or {} do
      if class[name] == nil and (name ~= '_init' or class == given) then class[name] = member end
   end
   class.__index, class._class, class._base, class.is_a = class, class, base, is_a
   function class.class_of(self, object) return is_a(object, self) end
   function class.cast(self, object) return setmetatable(object, self) end
   return setmetatable(serving.withhold(class, 'pl.class', 'catch'), {__call = construct})
end)

-- `class.Name(Base)` also sets the global `Name`.
return setmetatable({properties = core.inert('pl.class.properties')}, {
   __call = function(_, ...) return define(...) end,
   __index = function(self, name)
      if name == 'class' then return self end
      return function(...)
         local class = define(...)
         class._name = name
         rawset(_G, name, class)
         return class
      end
   end,
})

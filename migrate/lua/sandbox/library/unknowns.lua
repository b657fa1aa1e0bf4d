-- Inert values stand for what the sandbox cannot know. They absorb whatever is done with them, and
-- are an error as soon as they could make a difference.
local core = ...
local causes, inert_type = core.causes, core.inert_type
local names, explanations, packages = {}, {}, {}
for _, record in ipairs{names, explanations, packages} do setmetatable(record, {__mode = 'k'}) end

-- Tells the user of an answer that the sandbox gave for lack of a better one.
function core.remark(kind, subject)
   -- Most statements of a file that is loaded only for its classes are of no consequence.
   if kind == 'environment' or not core.is_tolerant then core.host('remark', kind, subject) end
end

-- `explanation` is a text, or a function that makes one for a name.
function core.unknown(name, explanation)
   local value = core.new_inert()
   names[value], explanations[value] = name, explanation
   local text = type(explanation) == 'function' and explanation(name) or explanation
   causes[value] = ('%s is not known: %s'):format(name, text)
   return value
end
function core.inert(name)
   return core.unknown(name, 'it comes from code that the sandbox does not run, such as C or a package that it lacks')
end
function __int64(literal) return core.unknown(literal, 'the sandbox has no 64-bit integers, which need ffi') end
-- What `require` gave is known not to be nil.
function core.inert_package(name)
   local value = core.inert(name)
   packages[value] = true
   return value
end
function core.is_inert(value) return causes[value] ~= nil end

-- preparation.py puts these around what is compared, counted or used as a key, and what is tested.
function __known(value)
   if causes[value] then core.refuse(causes[value]) end
   return value
end
function __tested(value)
   if causes[value] and not packages[value] then core.refuse(causes[value]) end
   return value
end
core.known = __known

local function absorb(a, b)
   local value = causes[a] and a or b
   if core.is_strict then core.refuse(causes[value]) end
   return core.unknown(names[value], explanations[value])
end
for _, event in ipairs{'add', 'sub', 'mul', 'div', 'mod', 'pow', 'unm', 'concat', 'len'} do
   inert_type['__' .. event] = absorb
end
function inert_type:__index(key)
   return core.unknown(type(key) == 'string' and names[self] .. '.' .. key or names[self], explanations[self])
end
function inert_type:__tostring() return names[self] end
function inert_type.__newindex() end
inert_type.__metatable = false

-- The real function would have called a callback, and may have changed a layer or a tensor.
function inert_type:__call(...)
   local result = absorb(self)
   local tables, tensors = core.reachable{...}
   local explanation = type(explanations[self]) == 'function' and explanations[self]() or explanations[self]
   local function refuse(given) core.refuse(('%s is not known, and is given %s: %s'):format(names[self], given, explanation)) end
   for _, items in ipairs(tables) do
      if core.is_layer(items) then refuse('a module') end
      for _, item in next, items do
         if type(item) == 'function' then refuse('a callback') end
      end
   end
   for _, x in ipairs(tensors) do
      if torch.isTensor(x) and x:nElement() > 0 then
         if not core.host('spoil', x) then refuse('whole numbers to change') end
         core.spoilt_by = causes[self]
      end
   end
   return result
end

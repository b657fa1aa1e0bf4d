-- What the served packages share. Each function states the arguments that it supports.
local core = ...
local serving = {}

function serving.nothing() end
function serving.success() return true end

function serving.unsupported(name, how)
   core.refuse(('it calls %s %s, which the sandbox does not support'):format(name, how))
end

-- Gives the value back, unless it is inert. For values that a package tests or compares.
serving.known = core.known

function serving.equal(a, b) return serving.known(a) == serving.known(b) end

-- Whether the keys of a table are 1 to n.
function serving.is_list(items)
   local size = 0
   for _ in next, items do size = size + 1 end
   for i = 1, size do
      if items[i] == nil then return false end
   end
   return true
end

-- Adds the items of a list, or those from `first` to `last`, to the end of another.
function serving.extend(into, items, first, last)
   for i = first or 1, last or #items do into[#into + 1] = items[i] end
   return into
end

function serving.iterator(items)
   local i = 0
   return function()
      i = i + 1
      return items[i]
   end
end

-- A pattern that matches just this text.
function serving.literal(text) return (text:gsub('%p', '%%%0')) end

local function fits(value, kinds)
   if kinds.any then return true end
   if value == nil then return kinds['nil'] end
   serving.known(value)
   local meta = getmetatable(value)
   local is_callable = type(value) == 'function' or type(meta) == 'table' and meta.__call ~= nil
   return kinds.known or kinds[type(value)] or (kinds.callable and is_callable)
end

-- Makes a function refuse arguments that do not fit the signature, such as 'table, number|nil'.
-- Beside Lua's types there are `callable`, `known` (not inert) and `any`. Dots repeat the last.
function serving.checked(name, signature, action)
   local wanted, repeats = {}, signature:find('...', 1, true)
   for choices in signature:gmatch('[%a|]+') do
      local kinds = {}
      for kind in choices:gmatch('%a+') do kinds[kind] = true end
      wanted[#wanted + 1] = kinds
   end
   return function(...)
      for i = 1, repeats and math.max(#wanted - 1, select('#', ...)) or #wanted do
         local value = select(i, ...)
         if not fits(value, wanted[i] or wanted[#wanted]) then
            serving.unsupported(name, ('with %s as argument %d'):format(value == nil and 'nil' or 'a ' .. type(value), i))
         end
      end
      return action(...)
   end
end

-- A new package whose other members are inert, and `serve(names, signature, action)`, which adds to it.
function serving.package(name)
   local members = core.partly(name, {})
   core.libraries[members] = true
   return members, function(names, signature, action)
      for member in names:gmatch('%S+') do
         rawset(members, member, serving.checked(name .. '.' .. member, signature, action))
      end
   end
end

-- Makes these functions give an inert argument back. Scripts build many paths that no model needs.
function serving.pass_inert(members, names)
   for name in names:gmatch('%S+') do
      local action = members[name]
      members[name] = function(...)
         for i = 1, select('#', ...) do
            local value = select(i, ...)
            if core.is_inert(value) then return value end
         end
         return action(...)
      end
   end
end

-- Adds methods and operators that the real class had, and that are refused here.
function serving.withhold(class, name, methods)
   for method in methods:gmatch('%S+') do
      class[method] = function() core.refuse(('it calls %s.%s, which the sandbox lacks'):format(name, method)) end
   end
   return class
end

return serving

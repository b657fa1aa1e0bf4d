-- Functions that would turn an inert value into an ordinary one. Any other fails on it by itself.
local core = ...
local is_inert, known = core.is_inert, core.known

local function is_users(caller) return caller:sub(1, 1) == '@' or caller == '=a string' end

for owner, names in next, {[_G] = 'type tonumber getmetatable rawequal', [torch] = 'type typename isTensor isStorage isTypeOf'} do
   for name in names:gmatch('%S+') do
      local action = owner[name]
      owner[name] = function(...)
         if is_inert((...)) and is_users(core.caller()) then known((...)) end
         return action(...)
      end
   end
end

local tostring_, format = tostring, string.format
function tostring(value)
   if is_inert(value) and is_users(core.caller()) then return value end
   return tostring_(value)
end
function string.format(text, ...)
   local values = core.pack(...)
   for i = 1, values.n do
      if is_inert(values[i]) and is_users(core.caller()) then return values[i] end
      -- Lua 5.1 would not take any value for `%s`.
      if type(values[i]) ~= 'number' then values[i] = tostring_(values[i]) end
   end
   return format(text, unpack(values, 1, values.n))
end

function torch.save(name) core.withhold(name) end

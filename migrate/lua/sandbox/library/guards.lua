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
-- Whether `%.2f` or the like rounds a number that lies just halfway. Builds of LuaJIT differed there.
local function rounds_a_half(text, values)
   local position = 0
   for digits, kind in text:gmatch('%%[-+ #%d]*%.?(%d*)([%a%%])') do
      position = position + (kind == '%' and 0 or 1)
      local scale = kind == 'f' and type(values[position]) == 'number' and 2 ^ (tonumber(digits) or 6)
      if scale and values[position] * scale % 1 == 0.5 then return true end
   end
   return false
end
function string.format(text, ...)
   local values = core.pack(...)
   if type(text) == 'string' and is_users(core.caller()) and rounds_a_half(text, values) then
      return core.unknown('the text of ' .. text, "a number lies halfway, and Torch7's builds rounded it in different ways")
   end
   for i = 1, values.n do
      if is_inert(values[i]) and is_users(core.caller()) then return values[i] end
      -- Lua 5.1 would not take any value for `%s`.
      if type(values[i]) ~= 'number' then values[i] = tostring_(values[i]) end
   end
   return format(text, unpack(values, 1, values.n))
end

function torch.save(name) core.withhold(name) end

-- Torch7 put equal values in an order of its own. A translation checks that itself, and a script cannot.
local function has_ties(x)
   local seen = {}
   for _, value in ipairs(x:nElement() > 0 and core.host('values', true, x) or {}) do
      if seen[value] then return true end
      if value == value then seen[value] = true end
   end
   return false
end
local homes = {torch}
for name, class in next, core.classes do homes[#homes + 1] = name:find('^torch%.%a+Tensor$') and class.methods or nil end
-- Up to this length Torch7 kept the order too.
for name, stable in next, {sort = 11, topk = 1, kthvalue = 1, median = 1} do
   for _, home in ipairs(homes) do
      local action = home[name]
      home[name] = function(x, ...)
         local values, positions = action(x, ...)
         if core.is_script and not core.is_strict and x:nElement() > stable and has_ties(x) then
            positions = core.unknown('the order of `' .. name .. '`', 'Torch7 had one of its own for equal values')
         end
         return values, positions
      end
   end
end

for name, answer in next, {getDeviceCount = 'one GPU', getMemoryUsage = '8 GB of free memory'} do
   local action = cutorch[name]
   cutorch[name] = function(...)
      core.remark('machine', answer)
      return action(...)
   end
end

-- What `th` had loaded before any script ran: sys, xlua, Penlight and `torch.CmdLine`.
local core = ...
core.utility('cmdline')

local function preloaded(name)
   if name == 'sys' or name == 'xlua' or name == 'lfs' then return core.utility(name) end
   if name == 'xrequire' or name == 'xerror' or name == 'xprint' then return core.utility('xlua')[name:sub(2)] end
   return core.penlight(name)
end

-- A repo's own global, such as `utils`, goes before Penlight's.
local globals = getmetatable(_G)
local look_elsewhere = globals.__index
function globals.__index(self, name)
   local served = preloaded(name)
   if not served then return look_elsewhere(self, name) end
   local is_in_repo = not core.is_script and core.host('look up', 'global', name)[1] ~= nil or core.settings[name] ~= nil
   return is_in_repo and look_elsewhere(self, name) or served
end

function string.split(...) return core.utility('sys').split(...) end
function table.splice(...) return core.utility('xlua').splice(...) end

-- `'%d of %d' % {1, 2}`
getmetatable('').__mod = function(template, values)
   if type(values) ~= 'table' or getmetatable(values) then values = {values} end
   if type(template) ~= 'string' or values[1] == nil or type(values[1]) == 'function' then
      core.refuse('it uses % on a string in a way that the sandbox does not support')
   end
   for _, value in ipairs(values) do
      if core.is_inert(value) then return value end
   end
   return template:format(unpack(values))
end

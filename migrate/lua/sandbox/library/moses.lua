-- The package `moses`.
local core = ...

local moses = {}
function moses.bindn(action, ...)
   local first = core.pack(...)
   return function(...)
      local all, later = {unpack(first, 1, first.n)}, core.pack(...)
      for i = 1, later.n do all[first.n + i] = later[i] end
      return action(unpack(all, 1, first.n + later.n))
   end
end
moses.bind = moses.bindn

core.served.moses = core.partly('moses', moses)

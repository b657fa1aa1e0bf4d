-- Torch7's `sys`. No command runs, so what one would have printed is inert.
local core = ...
local serving, paths = core.utility('serving'), core.utility('paths')
local sys, serve = serving.package('sys')

sys.tic, sys.sleep, sys.usleep, sys.clock = serving.nothing, serving.nothing, serving.nothing, os.clock
function sys.toc() return 0 end
function sys.execute() return core.inert('the output of sys.execute') end
function sys.fexecute() return core.inert('the output of sys.fexecute') end
sys.COLORS = setmetatable({}, {__index = function() return '' end})

for name in ('concat dirname basename filep dirp dir files'):gmatch('%S+') do sys[name] = paths[name] end
function sys.fpath() return core.beside(), paths.basename(core.here() or '') end
serve('isNaN', 'known|nil', function(value) return value ~= value end)

-- This is also `string.split`. The separator is a pattern, and an empty piece at either end is left out.
sys.split = serving.checked('string.split', 'string, string', function(text, separator)
   separator = separator:gsub('^%^', '%%^') -- it was no anchor
   local pieces, from = {}, 1
   while from <= #text do
      local first, last = text:find(separator, from)
      if not first then first, last = #text + 1, #text + 1 end
      if last < first then serving.unsupported('string.split', 'with a separator that matches the empty string') end
      if first > 1 then pieces[#pieces + 1] = text:sub(from, first - 1) end
      from = last + 1
   end
   return pieces
end)

return sys

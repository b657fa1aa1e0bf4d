-- Penlight's `utils`.
local core = ...
local serving = core.utility('serving')
local utils, serve = serving.package('pl.utils')

utils.printf, utils.fprintf, utils.writefile = serving.nothing, serving.nothing, serving.success
utils.unpack, utils.dir_separator = unpack, '/'
function utils.quit() core.refuse('it quits with pl.utils.quit') end
serving.withhold(utils, 'pl.utils', 'import on_error') -- these change what later code means

-- The pieces between the separators, at most `most` of them. An empty last piece is left out.
serve('split', 'string, string|nil, known|nil, number|nil', function(text, separator, is_plain, most)
   if separator == '' then return {text} end
   local pieces, from = {}, 1
   while #pieces + 1 ~= most do
      local first, last = text:find(separator or '%s+', from, is_plain)
      if not first then break end
      if last < first then serving.unsupported('pl.utils.split', 'with a separator that matches the empty string') end
      pieces[#pieces + 1], from = text:sub(from, first - 1), last + 1
   end
   if from <= #text then
      pieces[#pieces + 1] = text:sub(from)
   elseif #pieces == 1 and pieces[1] == '' then
      return {}
   end
   return pieces
end)
serve('splitv', 'string, string|nil', function(text, separator) return unpack(utils.split(text, separator)) end)
serve('escape', 'string', function(text) return (text:gsub('[][().+*?^$%%-]', '%%%0')) end)

serve('readfile', 'string', function(path)
   local file, cause = io.open(path)
   if not file then return nil, cause end
   return (file:read('*a'))
end)
serve('readlines', 'string', function(path)
   local file, cause = io.open(path)
   if not file then return nil, cause end
   local lines = {}
   for line in file:lines() do lines[#lines + 1] = line end
   return lines
end)

serve('choose', 'known|nil', function(condition, yes, no)
   if condition then return yes end
   return no
end)
serve('bind1', 'callable', function(action, first)
   return function(...) return action(first, ...) end
end)
serve('bind2', 'callable', function(action, second)
   return function(first, ...) return action(first, second, ...) end
end)

return utils

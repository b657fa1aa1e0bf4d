-- Penlight's `stringx`. Its separators and affixes are plain text, not patterns.
local core = ...
local serving, utils, List = core.utility('serving'), core.utility('utils'), core.utility('list')
local stringx, serve = serving.package('stringx')

local CLASSES = {isalpha = '%a', isdigit = '%d', isalnum = '%w', isspace = '%s', islower = '%l%s', isupper = '%u%s'}
for name, class in next, CLASSES do
   serve(name, 'string', function(text) return text ~= '' and not text:find('[^' .. class .. ']') end)
end

for name, template in next, {startswith = '^%s', endswith = '%s$'} do
   serve(name, 'string, string|table', function(text, affixes)
      for _, affix in ipairs(type(affixes) == 'table' and affixes or {affixes}) do
         if text:find(template:format(serving.literal(serving.known(affix)))) then return true end
      end
      return false
   end)
end

for name, ends in next, {strip = {true, true}, lstrip = {true, false}, rstrip = {false, true}} do
   serve(name, 'string, string|nil', function(text, characters)
      local run = characters and '[' .. serving.literal(characters) .. ']+' or '%s+'
      if ends[1] then text = text:gsub('^' .. run, '') end
      if ends[2] then text = text:gsub(run .. '$', '') end
      return text
   end)
end

for name, share_before in next, {ljust = 0, rjust = 1} do
   serve(name, 'string, number, string|nil', function(text, width, filler)
      local lacking = width - #text
      return (filler or ' '):rep(lacking * share_before) .. text .. (filler or ' '):rep(lacking * (1 - share_before))
   end)
end

serve('split', 'string, string|nil, number|nil', function(text, separator, most)
   if not separator then return List(utils.split(stringx.lstrip(text), nil, false, most)) end
   local pieces = List(utils.split(text, separator, true, most))
   if separator ~= '' and stringx.endswith(text, separator) then pieces:append('') end
   return pieces
end)
stringx.splitv = utils.splitv
serve('join', 'string, table', function(separator, items) return table.concat(items, separator) end)
serve('lines', 'string', function(text) return (text:gsub('\n$', '') .. '\n'):gmatch('(.-)\n') end)

serve('replace', 'string, string, string, number|nil', function(text, old, new, most)
   return (text:gsub(serving.literal(old), function() return new end, most))
end)

-- Where each occurrence starts. They do not overlap.
local function occurrences(name, text, part)
   if part == '' then serving.unsupported('stringx.' .. name, 'with an empty string') end
   local starts = {}
   for start in text:gmatch('()' .. serving.literal(part)) do starts[#starts + 1] = start end
   return starts
end
serve('count', 'string, string', function(text, part) return #occurrences('count', text, part) end)
serve('lfind', 'string, string, number|nil, nil', function(text, part, from) return (text:find(part, from, true)) end)
serve('rfind', 'string, string, nil, nil', function(text, part) return (table.remove(occurrences('rfind', text, part))) end)

for name, find in next, {partition = 'lfind', rpartition = 'rfind'} do
   serve(name, 'string, string', function(text, separator)
      -- Penlight cut out only the first character of a longer one.
      if #separator ~= 1 then serving.unsupported('stringx.' .. name, 'with a separator that is not one character') end
      local at = stringx[find](text, separator)
      if not at then return text, '', '' end
      return text:sub(1, at - 1), separator, text:sub(at + 1)
   end)
end

serve('at', 'string, number', function(text, i) return text:sub(i, i) end)
serve('title capitalize', 'string', function(text)
   return (text:lower():gsub('%S+', function(word) return word:sub(1, 1):upper() .. word:sub(2) end))
end)

-- After an import, `text:split` was xlua's under `th` and Penlight's under `luajit`.
local function either_split(text, separator, most)
   local pieces = stringx.split(text, separator, most)
   if separator and pieces ~= List(core.utility('sys').split(text, separator)) then
      core.refuse(('after stringx.import(), splitting %q at %q depends on whether th or luajit ran it. '
         .. 'Call stringx.split or sys.split'):format(text, separator))
   end
   return pieces
end

-- Makes these functions methods of every string.
function stringx.import()
   local methods = serving.withhold({}, 'stringx', 'center expandtabs quote_string shorten splitlines')
   for name, method in next, stringx do methods[name] = method end
   for name, method in next, methods do string[name] = string[name] or method end
   string.split = either_split
end

return stringx

-- Penlight's `lapp`, which reads a script's options from its usage text.
local core = ...
local serving = core.utility('serving')
local lapp, serve = serving.package('lapp')
lapp.slack, lapp.callback, lapp.show_usage_error = false, false, true

function lapp.quit(message) core.refuse(tostring(message or 'the script only prints its help')) end
lapp.error = lapp.quit
serve('assert', 'known|nil', function(holds, message) return not holds and lapp.quit(message) or nil end)

-- Reads what stands in an option's brackets: `[optional] [type, range or choices] [default value]`.
local function read_type(option, text)
   local kind, rest = text:match('^%s*(%S*)%s*(.-)%s*$')
   if kind == 'optional' then
      option.is_optional, kind, rest = true, rest:match('^(%S*)%s*(.*)')
   end
   local default = rest:match('^default%s*(%S.*)')
   if kind == 'default' and rest ~= '' then
      kind, default = tonumber(rest) and 'number' or rest == 'true' and 'boolean' or 'string', rest
      if kind == 'boolean' then default = true end -- but `false` is a string, as it was in Penlight
   end

   local least, most = kind:match('^(.-%d)%.%.(.+)$')
   if least and tonumber(least) and tonumber(most) then
      kind, option.least, option.most = 'number', tonumber(least), tonumber(most)
   elseif kind:find('|') then
      kind, option.choices = 'string', kind
   end

   local is_stream = default == 'stdin' or default == 'stdout' or default == 'stderr'
   local is_plain = kind == 'string' or kind == 'boolean' or kind == 'number' and tonumber(default or 0)
   if is_stream or not is_plain then serving.unsupported('lapp', ('with (%s) for %s'):format(text, option.shown)) end
   if kind == 'number' then
      default = default and tonumber(default)
   elseif type(default) == 'string' and default:find('^["\']') then
      default = default:sub(2, -2)
   end
   option.kind, option.default = kind, default
end

-- The option that a line of the usage text declares. Nil for a line of prose.
local function read_line(line)
   local short, long, rest = line:match('^%-([%a_][%w_]*),%s*%-%-([%a_][%w_-]*)%s*(.*)')
   if not long then long, rest = line:match('^%-%-([%a_][%w_-]*)%s*(.*)') end
   if not long then short, rest = line:match('^%-([%a_][%w_]*)%s*(.*)') end
   local option
   if long or short and rest ~= '' then
      option = {name = long or short, short = short, shown = long and '--' .. long or '-' .. short}
      option.repeats, rest = rest:find('^%.%.%.') ~= nil, rest:gsub('^%.%.%.%s*', '')
   elseif line:find('^<[^.>][^>]*>%s*%S') then
      local name, dots
      name, dots, rest = line:match('^<([^.>]+)([^>]*)>%s*(.*)')
      option = {name = name:gsub('%A', '_'), is_positional = true, repeats = dots == '...', shown = '<' .. name .. '>'}
   else
      return nil
   end
   if short and #short > 1 and not lapp.slack then
      serving.unsupported('lapp', ('with the short flag -%s and without lapp.slack'):format(short))
   end
   option.kind, option.default = 'boolean', false
   if rest:find('^%b()') then read_type(option, rest:match('^%b()'):sub(2, -2)) end
   return option
end

local function value_for(option, word)
   if option.kind == 'boolean' then return not option.default end
   if word == nil then core.refuse(('the option %s needs a value'):format(option.shown)) end
   if option.choices and not ('|' .. option.choices .. '|'):find('|' .. word .. '|', 1, true) then
      core.refuse(('the option %s needs one of %s'):format(option.shown, option.choices))
   end
   if option.kind == 'string' then return word end
   local number = tonumber(word) or core.refuse(('the option %s needs a number'):format(option.shown))
   if option.least and (number < option.least or number > option.most) then
      core.refuse(('the option %s needs a number from %s to %s'):format(option.shown, option.least, option.most))
   end
   return number
end

-- The option that the flag at `words[at]` names. What is joined to it, as in `--x=1`, `-x1` and `-xy`,
-- becomes words of its own. Penlight changed the script's `arg` in the same way.
local function take_flag(words, at, by_name)
   local dashes, name = words[at]:match('^(%-%-?)(.+)')
   local joined = {}
   if name:find('%s') then
      serving.unsupported('lapp', ('with a space in %s'):format(words[at]))
   elseif name:find('=') then
      name, joined[1] = name:match('^(.-)=(.*)')
   elseif dashes == '-' and not by_name[name] and by_name[name:sub(1, 1)] then
      name, joined[1] = name:match('^(.)(.*)')
      if by_name[name].kind == 'boolean' then
         local letters = table.remove(joined)
         for letter in letters:gmatch('.') do joined[#joined + 1] = '-' .. letter end
      end
   end
   for i, word in ipairs(joined) do table.insert(words, at + i, word) end
   return by_name[name] or core.refuse('the script has no option ' .. words[at])
end

local function store(values, option, value)
   local key = option.name:gsub('%W', '_')
   if option.repeats then value = serving.extend(values[key] or {}, {value}) end
   values[key], option.is_given = value, true
end

serve('process_options_string', 'string, table|nil', function(usage, words)
   if lapp.callback then serving.unsupported('lapp', 'with a callback') end
   local options, positional, by_name = {}, {}, {}
   -- A last line without a line break declares nothing.
   for line in usage:gmatch('[ \t]*([^\n]*)\n') do
      local option = read_line(line)
      if option then options[#options + 1], by_name[option.name] = option, option end
      if option and option.is_positional then positional[#positional + 1] = option end
   end
   for _, option in ipairs(options) do
      if option.short then by_name[option.short] = by_name[option.name] end
   end

   words = core.known(words or arg)
   local values, at = {}, 1
   while words[at] do
      if words[at]:find('^%-%S') then
         local option = take_flag(words, at, by_name)
         if option.kind ~= 'boolean' then at = at + 1 end
         store(values, option, value_for(option, words[at]))
      elseif positional[1] then
         store(values, positional[1], value_for(positional[1], words[at]))
         if not positional[1].repeats then table.remove(positional, 1) end
      else
         values[#values + 1] = words[at]
      end
      at = at + 1
   end

   -- Of two lines for one name, the later counts.
   local is_settled = {}
   for i = #options, 1, -1 do
      local option = options[i]
      if not option.is_given and not is_settled[option.name] then
         if option.default == nil and not option.is_optional then
            core.refuse(('the script needs the option %s, which goes after --'):format(option.shown))
         end
         store(values, option, option.default)
      end
      is_settled[option.name] = true
   end
   return values
end)

return setmetatable(lapp, {
   __index = getmetatable(lapp).__index,
   __call = function(_, usage, words) return lapp.process_options_string(usage, words) end,
})

-- `torch.CmdLine`. Its fields and the two `__read` methods have Torch7's names, as subclasses use them.
local core = ...
local serving = core.utility('serving')
local CmdLine = core.stock_class('torch.CmdLine')

local function name_of(flag) return (flag:gsub('^%-+', '')) end

function CmdLine:__init(between_options, before_value)
   self.options, self.arguments, self.helplines = {}, {}, {}
   self.argseparator, self.keyseparator = between_options or ',', before_value or '='
end
CmdLine.help, CmdLine.log, CmdLine.silent, CmdLine.addTime = serving.nothing, serving.nothing, serving.nothing, serving.nothing
function CmdLine:error(message) core.refuse(tostring(message)) end
function CmdLine:text(line) table.insert(self.helplines, line or '') end

function CmdLine:option(flag, default, help)
   if default == nil then error(('the option %s has no default'):format(flag), 0) end
   local option = {key = flag, type = type(default), default = default, help = help}
   self.options[flag], self.helplines[#self.helplines + 1] = option, option
end
function CmdLine:argument(flag, help, kind)
   local argument = {key = flag, type = kind, help = help}
   self.arguments[#self.arguments + 1], self.helplines[#self.helplines + 1] = argument, argument
end

function CmdLine:default()
   local values = {}
   for flag, option in next, self.options do values[name_of(flag)] = option.default end
   return values
end

-- Each of these stores the value that starts at `words[at]`, and gives the number of words that it took.
function CmdLine:__readOption__(values, words, at)
   local flag, word = words[at], words[at + 1]
   local option = self.options[flag]
   if option.type == 'boolean' then
      values[name_of(flag)] = not option.default
      return 1
   end
   if word == nil then core.refuse(('the option %s needs a value'):format(flag)) end
   if option.type == 'number' then
      word = tonumber(word) or core.refuse(('the option %s needs a number'):format(flag))
   elseif option.type ~= 'string' and not core.is_inert(option.default) then
      core.refuse(('the option %s is a %s, which no command line can give'):format(flag, option.type))
   elseif option.type ~= 'string' and tonumber(word) then
      serving.known(option.default) -- only its type says whether this is a number
   end
   values[name_of(flag)] = word
   return 2
end
function CmdLine:__readArgument__(values, words, at, position)
   local argument = self.arguments[position] or core.refuse('the script has no option ' .. words[at])
   if (argument.type or type(words[at])) ~= type(words[at]) then
      core.refuse(('the argument %s is a %s, which no command line can give'):format(argument.key, argument.type))
   end
   values[name_of(argument.key)] = words[at]
   return 1
end

CmdLine.parse = serving.checked('CmdLine:parse', 'table, table', function(self, words)
   local values, at, position = self:default(), 1, 1
   while words[at] ~= nil do
      if words[at] == '-h' or words[at] == '-help' or words[at] == '--help' then
         core.refuse(words[at] .. ' only makes the script print its help')
      elseif self.options[words[at]] then
         at = at + self:__readOption__(values, words, at)
      else
         at, position = at + self:__readArgument__(values, words, at, position), position + 1
      end
   end
   if self.arguments[position] then
      core.refuse(('the script needs the argument %s, which goes after --'):format(name_of(self.arguments[position].key)))
   end
   return values
end)

-- A name for a run: the prefix, the arguments, and the options that differ from their defaults.
-- In `ignored`, true leaves an option out and false keeps it in.
CmdLine.string = serving.checked('CmdLine:string', 'table, any, table, table', function(self, prefix, values, ignored)
   local parts, changed, unknown = {prefix or ''}, {}, core.is_inert(prefix) and prefix
   local function describe(into, name)
      local value = values[name]
      if value == nil or ignored[name] then return end
      if type(value) == 'boolean' then value = value and 't' or 'f' end
      if core.is_inert(value) then unknown = value else into[#into + 1] = name .. self.keyseparator .. value end
   end
   for _, argument in ipairs(self.arguments) do describe(parts, name_of(argument.key)) end
   for flag, option in next, self.options do
      local name = flag:match('^%-(.*)')
      if name and (values[name] ~= option.default or ignored[name] == false) then describe(changed, name) end
   end
   table.sort(changed)
   if parts[2] or changed[1] then parts[#parts + 1] = table.concat(changed, self.argseparator) end
   return unknown or table.concat(parts, self.argseparator)
end)

return CmdLine

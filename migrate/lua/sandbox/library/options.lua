-- The option parsers: `torch.CmdLine` and Penlight's `lapp`.
local core = ...
local function nothing() end

-- Options come from `arg`, which holds what follows `--` on the command line.
local function parse(defaults, words, positional)
   local options, i, nth = {}, 1, 0
   for _, option in pairs(defaults) do options[option.key] = option.value end
   while words[i] do
      local option = defaults[words[i]]
      if not option then
         nth = nth + 1
         if not positional[nth] then core.refuse('the script has no option ' .. words[i]) end
         options[positional[nth]] = tonumber(words[i]) or words[i]
      elseif option.is_flag then
         options[option.key] = not option.value
      else
         i = i + 1
         local word = words[i] or core.refuse('the option ' .. words[i - 1] .. ' needs a value')
         options[option.key] = type(option.value) ~= 'number' and word or tonumber(word)
            or core.refuse('the option ' .. words[i - 1] .. ' needs a number')
      end
      i = i + 1
   end
   return options
end

function lapp(text)
   local defaults, positional = {}, {}
   for line in text:gmatch('[^\n]+') do
      local flags, rest = line:match('^%s*(%-[%w_-]+%s*,%s*%-%-[%w_-]+)(.*)')
      if not flags then flags, rest = line:match('^%s*(%-[%w_-]+)(.*)') end
      if flags then
         local kind = rest:match('^%s*(%b())')
         local given = kind and kind:match('default%s+(.-)%s*%)$')
         local option = {key = flags:match('([%w_][%w_-]*)$'):gsub('%-', '_'), is_flag = not kind, value = false}
         if kind then option.value = given and (tonumber(given) or given:match('^["\'](.*)["\']$') or given) end
         if given == 'true' or given == 'false' then option.value, option.is_flag = given == 'true', true end
         for flag in flags:gmatch('%-[%w_-]+') do defaults[flag] = option end
      end
      positional[#positional + 1] = line:match('^%s*<([%w_]+)>')
   end
   return parse(defaults, arg, positional)
end

core.served['pl.lapp'] = lapp

local CmdLine = core.stock_class('torch.CmdLine')
function CmdLine:__init() self.defaults, self.positional = {}, {} end
function CmdLine:option(flag, value)
   self.defaults[flag] = {key = flag:gsub('^%-+', ''), value = value, is_flag = type(value) == 'boolean'}
end
function CmdLine:argument(name) table.insert(self.positional, (name:gsub('^%-+', ''))) end
function CmdLine:parse(words) return parse(self.defaults, words or {}, self.positional) end
function CmdLine:default() return self:parse{} end
function CmdLine:string(prefix) return prefix end
function CmdLine:error(text) error(text, 0) end
CmdLine.text, CmdLine.log, CmdLine.silent, CmdLine.addTime = nothing, nothing, nothing, nothing

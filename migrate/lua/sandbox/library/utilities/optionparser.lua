-- `xlua.OptionParser`. A value from the command line stays a string, whatever its default is.
local core = ...
local serving = core.utility('serving')

local Parser = {help = serving.nothing, summarize = serving.nothing}
Parser.__index = Parser
function Parser:fail(message) core.refuse(tostring(message)) end
function Parser:tostring() return core.inert('the text of xlua.OptionParser') end
function Parser:option(option)
   table.insert(self.declared, option)
   for _, flag in ipairs(option) do self.by_flag[flag] = option end
end

local function command_line()
   local words = {}
   for _, word in ipairs(arg) do
      local flag, value = word:match('^(%-%-%w+)=(.*)')
      serving.extend(words, {flag or word, value})
   end
   return words
end

function Parser:parse(values)
   values = values or {}
   for _, option in ipairs(self.declared) do
      if option.default ~= nil and values[option.dest] == nil then values[option.dest] = option.default end
   end
   local others, take = {}, serving.iterator(command_line())
   for word in take do
      local option = self.by_flag[word]
      local action = option and (option.action or 'store')
      if action == 'store' then
         values[option.dest] = take() or option.default or core.refuse(('the option %s needs a value'):format(word))
      elseif action == 'store_true' or action == 'store_false' then
         values[option.dest] = action == 'store_true'
      elseif action then
         serving.unsupported('xlua.OptionParser', 'with the action ' .. tostring(action))
      elseif word:sub(1, 1) == '-' then
         core.refuse('the script has no option ' .. word)
      else
         others[#others + 1] = word
      end
   end
   for _, option in ipairs(self.declared) do
      if option.req and not values[option.dest] then
         core.refuse(('the script needs the option %s, which goes after --'):format(option[1]))
      end
   end
   values.__main__, self.options = true, values
   return values, others
end

return function() return setmetatable({declared = {}, by_flag = {}}, Parser) end

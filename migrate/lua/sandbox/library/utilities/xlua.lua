-- Torch7's `xlua`.
local core = ...
local serving = core.utility('serving')
local xlua, serve = serving.package('xlua')

xlua.progress, xlua.log, xlua.print = serving.nothing, serving.nothing, serving.nothing
function xlua.require(name) return require(name) end
function xlua.usage() return core.inert('the text of xlua.usage') end
function xlua.error(message) error(tostring(message), 0) end
function xlua.OptionParser() return core.utility('optionparser')() end

-- Takes a function's arguments by name or by position. Gives them in a table, and then one by one.
serve('unpack', 'table, any, any, table...', function(given, name, _, ...)
   if #given == 0 then error(('%s needs arguments'):format(tostring(name)), 0) end
   local is_named = #given == 1 and torch.type(given[1]) == 'table' and #given[1] == 0
   local values = {usage = {}}
   for i, parameter in ipairs{...} do
      local value = given[i]
      if is_named then value = given[1][parameter.arg] end
      if value == nil and parameter.req then
         error(('%s needs the argument %s'):format(tostring(name), parameter.arg), 0)
      end
      if value == nil then value = parameter.default end
      if value == nil and parameter.defaulta then value = values[parameter.defaulta] end
      values[parameter.arg], values[i] = value, value
   end
   return values, unpack(values, 1, select('#', ...))
end)
function xlua.unpack_class(object, ...)
   for name, value in next, (xlua.unpack(...)) do
      if type(name) == 'string' then object[name] = value end
   end
end

-- The defaults, each replaced by the environment variable of its name if that is set.
local BOOLEANS = {['true'] = true, True = true, ['false'] = false, False = false}
serve('envparams', 'table', function(defaults)
   local values = {}
   for name, default in next, defaults do
      local value = serving.known(os.getenv(name))
      if value == nil then
         value = default
      elseif type(default) == 'number' then
         value = tonumber(value) or core.refuse(('the environment variable %s must be a number'):format(name))
      elseif type(default) == 'boolean' and BOOLEANS[value] ~= nil then
         value = BOOLEANS[value]
      end
      values[name] = value
   end
   return values
end)

-- This is `table.splice`. It gives a list without a run of items, and then that run.
xlua.splice = serving.checked('table.splice', 'table, number|nil, number|nil', function(items, first, count)
   local kept, removed = {}, {}
   for i, item in ipairs(items) do
      local offset = i - (first or 1)
      table.insert(offset >= 0 and offset < (count or 1) and removed or kept, item)
   end
   return kept, removed
end)

return xlua

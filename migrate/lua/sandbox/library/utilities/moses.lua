-- moses as it was from 1.4 to 1.6, when a callback took the key and then the value.
-- `pairs` stands where its order can show in the result, and `next` elsewhere.
local core = ...
local serving = core.utility('serving')
local known, extend = serving.known, serving.extend
local moses, serve = serving.package('moses')

-- Tests of one value.
for name, kind in next, {isTable = 'table', isString = 'string', isFunction = 'function', isNil = 'nil',
   isNumber = 'number', isBoolean = 'boolean'} do
   serve(name, 'known|nil', function(value) return type(value) == kind end)
end
serve('isNaN', 'known|nil', function(value) return value ~= value end)
serve('isFinite', 'known|nil', function(value) return type(value) == 'number' and math.abs(value) < math.huge end)
serve('isInteger', 'known|nil', function(value) return type(value) == 'number' and value == math.floor(value) end)
serve('isArray', 'known|nil', function(value) return type(value) == 'table' and serving.is_list(value) end)
serve('isEmpty', 'known|nil', function(value)
   if type(value) == 'table' then return next(value) == nil end
   return type(value) ~= 'string' or value == ''
end)
serve('isEqual', 'known|nil, known|nil, nil', function(a, b) return core.utility('tablex').deepcompare(a, b, true) end)
serve('has', 'table, known', function(items, key) return items[key] ~= nil end)
serve('size', 'table|nil, nil', function(items) return core.utility('tablex').size(items or {}) end)

-- Any table.
local function listed(items, entry_for)
   local entries = {}
   for key, value in pairs(items) do entries[#entries + 1] = entry_for(key, value) end
   return entries
end
serve('keys', 'table', function(items) return listed(items, function(key) return key end) end)
serve('values', 'table', function(items) return listed(items, function(_, value) return value end) end)
serve('each forEach', 'table, callable', function(items, action, ...)
   for key, value in pairs(items) do action(key, value, ...) end
end)
serve('map collect', 'table, callable', function(items, action, ...)
   local results = {}
   for key, value in pairs(items) do
      local result, second = action(key, value, ...)
      -- Only the later releases took two results for a key and a value.
      if second then serving.unsupported('moses.map', 'with a function that has two results') end
      results[key] = result
   end
   return results
end)
serve('reduce inject foldl', 'table, callable', function(items, action, total)
   for _, value in pairs(items) do
      if total ~= nil then value = action(total, value) end
      total = value
   end
   return total
end)
serve('select filter', 'table, callable', function(items, test, ...)
   local extra = core.pack(...)
   return listed(items, function(key, value)
      if known(test(key, value, unpack(extra, 1, extra.n))) then return value end
   end)
end)
-- An item for which the test gives nil is left out too.
serve('reject discard', 'table, callable', function(items, test, ...)
   return listed(moses.map(items, test, ...), function(key, verdict)
      if not known(verdict) then return items[key] end
   end)
end)
serve('compact', 'table', function(items) return moses.reject(items, function(_, value) return not known(value) end) end)
serve('pluck', 'table, known', function(items, field)
   return moses.values(moses.map(items, function(_, item) return item[field] end))
end)
serve('all every', 'table, callable', function(items, test, ...)
   if not serving.is_list(items) then serving.unsupported('moses.all', 'with a table that is not a list') end
   return #moses.select(items, test, ...) == #items
end)
serve('detect', 'table, known|nil', function(items, wanted)
   local matches = type(wanted) == 'function' and wanted or moses.isEqual
   for key, value in pairs(items) do
      if known(matches(value, wanted)) then return key end
   end
end)
serve('contains include any some', 'table, known|nil', function(items, wanted)
   if type(wanted) == 'function' then return moses.detect(items, wanted) ~= nil end
   for _, value in next, items do
      if moses.isEqual(value, wanted) then return true end
   end
   return false
end)
for name, beats in next, {max = function(a, b) return a > b end, min = function(a, b) return a < b end} do
   serve(name, 'table, callable|nil', function(items, measure, ...)
      local best
      for _, value in next, items do
         if measure then value = measure(value, ...) end
         if not (best and beats(best, known(value))) then best = value end
      end
      return best
   end)
end
serve('invert mirror', 'table', function(items)
   local keys = {}
   for key, value in pairs(items) do keys[known(value)] = key end
   return keys
end)
serve('at', 'table, known...', function(items, ...)
   return listed({...}, function(_, key) return items[key] end)
end)
serve('extend', 'table, table|nil...', function(into, ...)
   for i = 1, select('#', ...) do core.utility('tablex').update(into, select(i, ...) or {}) end
   return into
end)
serve('defaults template', 'table, table|nil', function(into, defaults)
   for key, value in next, defaults or {} do into[key] = known(into[key]) or value end
   return into
end)
-- Tensors are not copied, and classes are lost.
serve('clone', 'any, known|nil', function(items, is_shallow)
   if type(items) ~= 'table' then return items end
   local copy = {}
   for key, value in next, items do copy[key] = is_shallow and value or moses.clone(value) end
   return copy
end)

-- Lists.
local function part(name, items, first, last)
   if not serving.is_list(items) then serving.unsupported('moses.' .. name, 'with a table that is not a list') end
   return listed(items, function(i, item)
      if i >= first and i <= last then return item end
   end)
end
serve('slice sub', 'table, number|nil, number|nil', function(items, first, last) return part('slice', items, first or 1, last or #items) end)
serve('first head take', 'table, number|nil', function(items, count) return part('first', items, 1, count or 1) end)
serve('rest tail', 'table, number|nil', function(items, first) return part('rest', items, first or 1, #items) end)
serve('initial', 'table, number|nil', function(items, count)
   if (count or 1) >= 0 then return part('initial', items, 1, #items - (count or 1)) end
end)
-- Without a count it gives all but the first.
serve('last', 'table, number|nil', function(items, count)
   if (count or 1) > 0 then return part('last', items, count and #items + 1 - count or 2, #items) end
end)
serve('append', 'table, table', function(a, b) return extend(extend({}, a), b) end)
serve('push', 'table', function(items, ...) return extend(items, moses.values{...}) end)
serve('reverse', 'table', function(items) return extend({}, core.utility('list')():extend(items):reverse()) end)
serve('sort', 'table, function|nil', function(items, precedes) return core.utility('list').sort(items, precedes) end)
serve('indexOf', 'table, known|nil', function(items, wanted) return core.utility('list').index(items, wanted) end)
serve('find', 'table, known|nil, number|nil', function(items, wanted, from)
   for i = from or 1, #items do
      if moses.isEqual(items[i], wanted) then return i end
   end
end)
serve('unique uniq', 'table', function(items)
   return moses.select(extend({}, items), function(i, item) return (moses.find(items, item) or i) == i end)
end)
serve('flatten', 'table, known|nil', function(items, is_shallow)
   local flat = {}
   for _, item in pairs(items) do
      if type(known(item)) ~= 'table' then item = {item} elseif not is_shallow then item = moses.flatten(item) end
      extend(flat, moses.values(item))
   end
   return flat
end)
serve('times', 'number, callable', function(count, action, ...)
   local results = {}
   for i = 1, count do results[i] = action(i, ...) end
   return results
end)
serve('rep', 'any, number', function(value, count) return moses.times(count, function() return value end) end)
-- With one argument it starts at 0. A range of one number is empty.
serve('range', 'number, number|nil, number|nil', function(first, last, step)
   if not last then first, last, step = 0, first, 1 end
   step = step or 1
   local steps = step == 0 and 0 or math.floor((last - first) / step)
   return moses.times(steps > 0 and steps + 1 or 0, function(i) return first + step * (i - 1) end)
end)

-- Functions.
function moses.identity(value) return value end
serve('bind', 'any', function(action, first)
   return function(...) return action(first, ...) end
end)
-- Each of the two lists of arguments ends at its first nil.
serve('bindn', 'any', function(action, ...)
   local bound = {...}
   return function(...)
      local all = {}
      for _, arguments in ipairs{bound, {...}} do
         for _, argument in ipairs(arguments) do all[#all + 1] = argument end
      end
      return action(unpack(all))
   end
end)

return setmetatable(moses, {
   __index = getmetatable(moses).__index,
   __call = function() serving.unsupported('moses', 'to start a chain') end,
})

-- Penlight's `tablex`. `pairs` stands where its order can show in the result, and `next` elsewhere.
local core = ...
local serving, List, callback = core.utility('serving'), core.utility('list'), core.utility('callbacks')
local known = serving.known
local tablex, serve = serving.package('tablex')

local Map = serving.withhold({}, 'pl.Map', 'get getvalues items iter keys len set setdefault update values __eq')
Map.__index = Map
local Set = serving.withhold({}, 'pl.Set', [[difference intersection isdisjoint isempty issubset len map
   symmetric_difference union values __add __eq __len __lt __mul __pow __sub]])
Set.__index = Set
core.libraries[Map], core.libraries[Set] = true, true

-- A result has the class of the table that it was made from, or else the usual one.
local function like(source, usual, result) return setmetatable(result, getmetatable(source) or usual) end

-- Copying and merging.
serve('update', 'table, table', function(into, from)
   for key, value in next, from do into[key] = value end
   return into
end)
serve('copy', 'table', function(from) return tablex.update({}, from) end)
-- Tensors are not copied, and a table that is met twice is copied twice.
function tablex.deepcopy(from)
   if type(from) ~= 'table' then return from end
   local copy = {}
   for key, value in next, from do copy[key] = tablex.deepcopy(value) end
   return setmetatable(copy, getmetatable(from))
end
serve('union', 'table, table', function(a, b) return like(a, Map, tablex.update(tablex.copy(a), b)) end)
serve('intersection', 'table, table', function(a, b)
   local shared = {}
   for key, value in next, a do
      if known(b[key]) then shared[key] = value end
   end
   return like(a, Map, shared)
end)
serve('merge', 'table, table, known|nil', function(a, b, keeps_all)
   return tablex[keeps_all and 'union' or 'intersection'](a, b)
end)
serve('difference', 'table, table, known|nil', function(a, b, is_symmetric)
   local only = tablex.copy(a)
   for key, value in next, b do
      if value == false then serving.unsupported('tablex.difference', 'with a false value') end
      if a[key] ~= nil then only[key] = nil elseif is_symmetric then only[key] = value end
   end
   return like(a, Map, only)
end)

-- Keys and values.
serve('size', 'table', function(items)
   local size = 0
   for _ in next, items do size = size + 1 end
   return size
end)
serve('keys', 'table', function(items)
   local keys = List()
   for key in pairs(items) do keys:append(key) end
   return keys
end)
serve('values', 'table', function(items) return tablex.keys(items):map(function(key) return items[key] end) end)

local function by_value(name, items, entry_for)
   local entries = {}
   for key, value in next, items do
      -- Releases of Penlight disagree on these.
      if not known(value) or entries[value] then serving.unsupported(name, 'with a false or repeated value') end
      entries[value] = entry_for(key)
   end
   return entries
end
serve('index_map', 'table', function(items)
   return setmetatable(by_value('tablex.index_map', items, function(key) return key end), Map)
end)
serve('makeset', 'table', function(items) return setmetatable(by_value('tablex.makeset', items, serving.success), Set) end)

for name, order_of in next, {sort = function(_, key) return key end, sortv = rawget} do
   serve(name, 'table, function|nil', function(items, precedes)
      precedes = precedes or callback('<')
      local keys = tablex.keys(items):sort(function(a, b) return precedes(order_of(items, a), order_of(items, b)) end)
      local following = serving.iterator(keys)
      return function()
         local key = following()
         return key, items[key]
      end
   end)
end

-- Searching and comparing.
serve('find', 'table, known|nil, number|nil', List.index)
serve('find_if', 'table, callable|string', function(items, test, extra)
   for key, value in pairs(items) do
      local verdict = known(callback(test)(value, extra))
      if verdict then return key, verdict end
   end
   return nil
end)
serve('compare', 'table, table, callable|string', function(a, b, matches)
   local is_same = #a == #b
   for i = 1, #a do is_same = is_same and known(callback(matches)(a[i], b[i])) end
   return is_same and true or false
end)
serve('compare_no_order', 'table, table, nil', function(a, b)
   local unmatched = List():extend(b)
   for i = 1, #a do unmatched:remove_value(a[i]) end
   return #a == #b and #unmatched == 0
end)
serve('deepcompare', 'known|nil, known|nil, known|nil, number|nil', function(a, b, ignores_operators, tolerance)
   if tolerance and type(a) == 'number' and type(b) == 'number' then return math.abs(a - b) < tolerance end
   if type(a) ~= 'table' or type(b) ~= 'table' then return a == b end
   if not ignores_operators and (getmetatable(a) or {}).__eq then return a == b end
   for key, value in next, a do
      if not tablex.deepcompare(value, b[key], ignores_operators, tolerance) then return false end
   end
   return tablex.size(a) == tablex.size(b)
end)

-- Applying a function.
serve('map', 'callable|string, table', function(action, items, ...)
   local results = {}
   for key, value in pairs(items) do results[key] = callback(action)(value, ...) end
   return like(items, nil, results)
end)
serve('imap', 'callable|string, table', function(action, items, ...) return like(items, List, List.map(items, action, ...)) end)
serve('map2', 'callable|string, table, table', function(action, a, b, ...)
   local results = {}
   for key, value in pairs(a) do results[key] = callback(action)(value, b[key], ...) end
   return like(a, List, results)
end)
serve('transform', 'callable|string, table', function(action, items, ...)
   for key, value in pairs(items) do items[key] = callback(action)(value, ...) end
end)
serve('foreach', 'table, callable', function(items, action, ...)
   for key, value in pairs(items) do action(value, key, ...) end
end)
serve('foreachi', 'table, callable', function(items, action, ...)
   for i = 1, #items do action(items[i], i, ...) end
end)
serve('reduce', 'callable|string, table, nil', function(action, items) return List.reduce(items, action) end)
serve('filter', 'table, callable|string', List.filter)

-- Lists.
serve('sub', 'table, number|nil, number|nil', List.slice)
serve('range', 'number, number, number|nil', function(first, last, step)
   local numbers = List()
   for number = first, last, step or 1 do numbers:append(number) end
   return numbers
end)
serve('new', 'number, number|string|boolean', function(size, value)
   return serving.extend({}, tablex.range(1, size):map(function() return value end))
end)
serve('index_by', 'table, table', function(items, keys)
   local chosen = {}
   for i = 1, #keys do chosen[i] = items[known(keys[i])] end
   return like(items, List, chosen)
end)
serve('insertvalues', 'table, number|table, table|nil', function(into, at, items)
   if not items then return serving.extend(into, at) end
   if at < 1 or at > #into + 1 then serving.unsupported('tablex.insertvalues', 'with a position outside the list') end
   for i, item in ipairs(serving.extend({}, items)) do table.insert(into, at + i - 1, item) end
   return into
end)
serve('zip', 'table, table...', function(...)
   local rows, shortest = {}, math.huge
   for _, column in ipairs{...} do shortest = math.min(shortest, #column) end
   for i = 1, shortest do
      rows[i] = {}
      for j, column in ipairs{...} do rows[i][j] = column[i] end
   end
   return rows
end)

return tablex

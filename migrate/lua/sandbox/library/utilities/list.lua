-- Penlight's `List`, which its other modules also return.
local core = ...
local serving, callback = core.utility('serving'), core.utility('callbacks')

local List = core.utility('class')()
core.libraries[List] = true
serving.withhold(List, 'pl.List', 'chop default_map default_map_with foreachm iterate map2 mapm partition slice_assign splice split')
local function serve(names, signature, action)
   for name in names:gmatch('%S+') do List[name] = serving.checked('pl.List.' .. name, signature, action) end
end
local function like(source, items) return setmetatable(items, getmetatable(source) or List) end

-- A plain list that has items becomes the List itself. Anything else is copied.
serve('new', 'table|nil', function(items)
   if items and #items > 0 and not getmetatable(items) then return setmetatable(items, List) end
   return setmetatable(serving.extend({}, items or {}), List)
end)
getmetatable(List).__call = function(_, items) return List.new(items) end
serve('range', 'number, number|nil, number|nil', function(first, last, step)
   if not last then first, last = 1, first end
   if step and step % 1 ~= 0 then serving.unsupported('pl.List.range', 'with a fractional step') end
   return core.utility('tablex').range(first, last, step)
end)

-- These change the list, and give it back.
function List:append(item) return serving.extend(self, {item}) end
serve('extend', 'table, table', function(self, items) return serving.extend(self, items) end)
serve('insert', 'table, number', function(self, at, item) table.insert(self, at, item); return self end)
function List:put(item) return self:insert(1, item) end
serve('remove', 'table, number', function(self, at) table.remove(self, at); return self end)
function List:remove_value(item)
   local at = self:index(item)
   return at and self:remove(at) or self
end
function List:clear()
   for i = #self, 1, -1 do self[i] = nil end
   return self
end
function List:reverse()
   local before = self:clone()
   for i = 1, #self do self[i] = before[#before + 1 - i] end
   return self
end
serve('sort', 'table, function|string|nil', function(self, precedes)
   precedes = callback(precedes or '<')
   table.sort(self, function(a, b) return serving.known(precedes(a, b)) end)
   return self
end)
function List:transform(action, ...) core.utility('tablex').transform(action, self, ...); return self end

List.push, List.concat = table.insert, table.concat
serve('pop get', 'table, number|nil', function(self, at) return table.remove(self, at or #self) end)

-- These leave it as it is. A negative position counts from the end.
local function position(items, at) return at < 0 and #items + 1 + at or at end
function List:len() return #self end
function List:clone() return like(self, serving.extend({}, self)) end
function List:sorted(precedes) return self:clone():sort(precedes) end
function List:iter() return serving.iterator(self) end
serve('slice', 'table, number|nil, number|nil', function(self, first, last)
   return like(self, serving.extend({}, self, position(self, first or 1), position(self, last or -1)))
end)
serve('index', 'table, known|nil, number|nil', function(self, item, from)
   for i = position(self, from or 1), #self do
      if serving.equal(self[i], item) then return i end
   end
   return nil
end)
function List:contains(item) return self:index(item) ~= nil end
function List:count(item) return #self:filter(serving.equal, item) end
function List:minmax()
   if #self == 0 then serving.unsupported('pl.List.minmax', 'with an empty list') end
   return math.min(unpack(self)), math.max(unpack(self))
end
serve('map', 'table, callable|string', function(self, action, ...)
   local results = {}
   for i = 1, #self do results[i] = callback(action)(self[i], ...) or false end
   return like(self, results)
end)
serve('foreach', 'table, callable', function(self, action, ...) self:map(action, ...) end)
serve('filter', 'table, callable|string', function(self, test, extra)
   local kept = {}
   for i = 1, #self do
      if serving.known(callback(test)(self[i], extra)) then kept[#kept + 1] = self[i] end
   end
   return like(self, kept)
end)
serve('reduce', 'table, callable|string', function(self, action)
   local total = self[1]
   for i = 2, #self do total = callback(action)(total, self[i]) end
   return total
end)
serve('join', 'table, string|nil', function(self, separator)
   return table.concat(self:map(function(item) return tostring(serving.known(item)) end), separator)
end)

function List:__concat(items) return List.clone(self):extend(items) end
function List:__eq(other) return core.utility('tablex').compare(self, other, serving.equal) end
function List:__tostring() return '{' .. self:join(',') .. '}' end

return List

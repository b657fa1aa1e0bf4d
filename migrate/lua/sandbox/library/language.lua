-- Where Torch7's LuaJIT differed from the Lua that runs here. preparation.py sees to the syntax.
local core = ...
local raw_next, raw_ipairs, type = next, ipairs, type

table.unpack, table.pack = unpack, core.pack
math.mod, string.gfind = math.fmod, string.gmatch
function rawlen(value) return #value end
function __same(...) return ... end

local function event(value, name)
   local meta = type(value) == 'table' and getmetatable(value)
   return type(meta) == 'table' and rawget(meta, name)
end

-- `#x` is rewritten to this, so that a table is asked for its length.
function __length(value)
   local own = event(value, '__len')
   return own and own(value) or #value
end

function loadstring(text) return core.compile(core.host('text', text), '=a string') end
function load(text, _, _, globals)
   if type(text) ~= 'string' then core.refuse('it loads code from a function, which the sandbox does not support') end
   local chunk, cause = loadstring(text)
   if chunk and globals then setfenv(chunk, globals) end
   return chunk, cause
end

if not core.is_luajit then
   local log = math.log
   -- By way of base 2, as LuaJIT does, so that exact powers round alike.
   function math.log(x, base) return base and core.host('log2', x) * (1 / core.host('log2', base)) or log(x) end
   function math.random() core.refuse('it calls math.random, whose numbers only LuaJIT has') end
end
-- A pass draws as its translation does. Any other code gets LuaJIT's own numbers.
local random = math.random
function math.random(...)
   if not core.is_strict then return random(...) end
   return select('#', ...) == 0 and torch.uniform() or torch.random(...)
end

-- The order of `pairs`. LuaJIT's is kept for numbers. For names it came from a hash function that
-- only Torch7's build had, so they are sorted, and the work is done again with them reversed.
local function is_before(a, b)
   if type(a) ~= type(b) then return type(a) < type(b) end
   return a < b
end

-- The keys in order, and whether that order is open.
local function keys_of(items)
   local keys, is_numbered, is_list = {}, true, true
   for key in raw_next, items do
      keys[#keys + 1] = key
      is_numbered, is_list = is_numbered and type(key) == 'number', is_list and key == #keys
   end
   if is_list or (is_numbered and core.is_luajit) then return keys, false end
   local ordered, named, objects = {}, {}, {}
   while rawget(items, #ordered + 1) ~= nil do ordered[#ordered + 1] = #ordered + 1 end
   -- Lua 5.1 scatters what LuaJIT may have kept in order.
   if is_numbered then ordered = {} end
   for _, key in raw_ipairs(keys) do
      local list = (type(key) == 'string' or type(key) == 'number') and named or objects
      if not ordered[key] then list[#list + 1] = key end
   end
   table.sort(named, is_before)
   for _, key in raw_ipairs(objects) do named[#named + 1] = key end
   for i = 1, #named do ordered[#ordered + 1] = named[core.is_reversed and #named + 1 - i or i] end
   return ordered, #named > 1
end

local function walked(items, caller)
   local keys, is_open = keys_of(items)
   local is_for_user = caller:sub(1, 1) == '@' or caller:find('^=utilities/')
   local frame = is_open and is_for_user and core.frames()[1]
   if frame then core.host('remark', 'order', frame.file .. ':' .. frame.line) end
   return keys
end

local successors = setmetatable({}, {__mode = 'k'})
function next(items, key)
   if key == nil or not successors[items] then
      local keys, after = walked(items, core.caller()), setmetatable({}, {__mode = 'kv'})
      for i = 2, #keys do after[keys[i - 1]] = keys[i] end
      successors[items] = after
      if key == nil and keys[1] == nil then return nil end
      if key == nil then return keys[1], rawget(items, keys[1]) end
   end
   repeat key = successors[items][key] until key == nil or rawget(items, key) ~= nil
   if key == nil then return nil end
   return key, rawget(items, key)
end

function pairs(items)
   local own = event(items, '__pairs')
   if own then return own(items) end
   local keys, i = walked(items, core.caller()), 0
   return function()
      repeat i = i + 1 until keys[i] == nil or rawget(items, keys[i]) ~= nil
      if keys[i] ~= nil then return keys[i], rawget(items, keys[i]) end
   end, items, nil
end

function ipairs(items) return (event(items, '__ipairs') or raw_ipairs)(items) end

-- The only code that sees the real globals and Python's objects. All else runs in `env`.
local python_host = ...
python = nil
string.dump = nil

local pack = function(...) return {n = select('#', ...), ...} end
local weak = function(mode) return setmetatable({}, {__mode = mode}) end
local core = {pack = pack, classes = {}, libraries = weak('k'), is_strict = false}
local env = {}

local function checked(ok, ...)
   if not ok then error((...), 0) end
   return ...
end
function core.host(...) return checked(python_host(...)) end

-- Tensors are empty userdata. `held` has the number under which Python keeps each one.
local held, proxies, prototypes = weak('k'), weak('v'), {}
function core.userdata_class(name)
   prototypes[name] = newproxy(true)
   return getmetatable(prototypes[name])
end
core.userdata_class('pass')
local function wrap(object, name)
   local proxy = proxies[object]
   if not proxy or getmetatable(proxy) ~= getmetatable(prototypes[name]) then
      proxy = newproxy(prototypes[name])
      held[proxy], proxies[object] = object, proxy
   end
   return proxy
end

-- What the sandbox lacks loads as an inert value. It absorbs anything, until a layer needs it.
local missing, inert_type = weak('k'), core.userdata_class('inert')
local function blame(value)
   return ('%s comes from code that the sandbox does not run, such as C, CUDA or ffi'):format(
      missing[value] or 'a value')
end
function core.inert(name)
   local value = newproxy(prototypes.inert)
   missing[value] = name
   return value
end
function core.is_inert(value) return missing[value] ~= nil end
function core.refuse(cause)
   core.refusal = cause
   error(cause, 0)
end
local function absorb(a, b)
   local value = missing[a] and a or b
   if core.is_strict then core.refuse(blame(value)) end
   return value
end
inert_type.__index = function(self, key)
   return core.inert(type(key) == 'string' and missing[self] .. '.' .. key or missing[self])
end
inert_type.__newindex = function() end
inert_type.__tostring = function(self) return missing[self] end
inert_type.__metatable = false
for _, event in ipairs{'call', 'add', 'sub', 'mul', 'div', 'mod', 'pow', 'unm', 'concat', 'len'} do
   inert_type['__' .. event] = absorb
end

-- Thrown to end a script. No `pcall` holds it.
local STOP = {}
function core.stop() error(STOP) end
local function passing_stop(ok, ...)
   if not ok and ... == STOP then error(STOP) end
   return ok, ...
end

-- The files of the user's code that are running, innermost first, each with its line.
function core.frames()
   local found = {}
   for level = 2, 400 do
      local info = debug.getinfo(level, 'Sl')
      if not info then break end
      if info.source:sub(1, 1) == '@' then
         found[#found + 1] = {file = info.source:sub(2), line = info.currentline}
      end
   end
   return found
end

function core.compile(text, name)
   if text:byte(1) == 27 then return nil, 'bytecode is never run' end
   local chunk, cause = loadstring(text, name)
   return chunk and setfenv(chunk, env), cause
end

-- Runs a function, and says where in the user's code it failed.
function core.attempt(action, ...)
   local arguments, outcome = pack(...), {}
   core.refusal = nil
   local results = pack(xpcall(function() return action(unpack(arguments, 1, arguments.n)) end,
      function(cause)
         outcome.frames = core.frames()
         return cause
      end))
   outcome.ok, outcome.results = results[1], pack(unpack(results, 2, results.n))
   if outcome.ok then
      outcome.value = results[2]
   elseif results[2] == STOP then
      outcome.stopped, outcome.cause = true, 'it stopped'
   else
      local cause = type(results[2]) == 'string' and results[2] or 'it raised ' .. type(results[2])
      local frame = outcome.frames and outcome.frames[1]
      outcome.refused = core.refusal ~= nil
      outcome.place = core.syntax_place or frame and frame.file .. ':' .. frame.line
      outcome.cause = cause:gsub('^[^\n]-:%d+: ', '', 1)
   end
   core.syntax_place = nil
   return outcome
end

-- As `attempt`, with a budget, so that a training loop cannot hold up the loading of a class.
function core.attempt_briefly(...)
   local before = pack(debug.gethook())
   debug.sethook(function() error('it takes too long', 0) end, '', 2e7)
   local outcome = core.attempt(...)
   debug.sethook(unpack(before, 1, before.n))
   return outcome
end

for name in ([[assert error getmetatable ipairs next pairs rawequal rawget rawset select
               setmetatable tonumber tostring type unpack _VERSION]]):gmatch('%S+') do
   env[name] = _G[name]
end
env._G, env.string, env.table, env.math, env.coroutine = env, string, table, math, coroutine
env.os = {time = os.time, clock = os.clock, date = os.date, difftime = os.difftime}
function env.pcall(action, ...)
   if action == env.require and not core.can_require((...)) then return false, 'module not found' end
   return passing_stop(pcall(action, ...))
end
function env.xpcall(action, handler, ...)
   local arguments = pack(...)
   return passing_stop(xpcall(function() return action(unpack(arguments, 1, arguments.n)) end,
      function(cause) return cause == STOP and STOP or handler(cause) end))
end
function env.loadstring(text) return core.compile(text, '=a string') end
function env.load(text)
   if type(text) ~= 'string' then return nil, 'only text can be loaded' end
   return core.compile(text, '=a string')
end
function env.module(name)
   local own = env.package.loaded[name]
   own = type(own) == 'table' and own or {}
   env.package.loaded[name], env[name], own._M, own._NAME = own, own, own, name
   if debug.getinfo(2, 'S').source:sub(1, 1) == '@' then setfenv(2, setmetatable(own, {__index = env})) end
end

-- Where a function of the user's was written, and the locals that it sees.
function core.origin(action)
   local info = debug.getinfo(action, 'S')
   if info.source:sub(1, 1) == '@' then return info.source:sub(2), info.linedefined, info.lastlinedefined end
end
-- Each has a name, a value, and a number that is equal for functions which share the variable.
local variables = {}
local function identity(action, i, value)
   local marker, found = {}, nil
   debug.setupvalue(action, i, marker)
   for number, known in ipairs(variables) do
      if select(2, debug.getupvalue(known[1], known[2])) == marker then found = number end
   end
   debug.setupvalue(action, i, value)
   if not found then variables[#variables + 1] = {action, i} end
   return found or #variables
end
function core.upvalues(action)
   local found = {}
   for i = 1, core.origin(action) and debug.getinfo(action, 'u').nups or 0 do
      local name, value = debug.getupvalue(action, i)
      found[i] = {name = name, value = value, identity = identity(action, i, value)}
   end
   return found
end

function core.use(name)
   return assert(core.compile(core.host('library', name), '=' .. name))(core)
end

local addresses, count = weak('k'), 0
local function describe(value)
   if not addresses[value] then count = count + 1; addresses[value] = count end
   local class, size = core.class_of(value), 0
   for _ in next, value do size = size + 1 end
   local is_list = size > 0
   for i = 1, size do is_list = is_list and rawget(value, i) ~= nil end
   return addresses[value], class and class.name, is_list, class and not class.file
end

return {
   sweep = function()
      collectgarbage()
      return proxies
   end,
   wrap = wrap, held = held, blame = blame, describe = describe,
   is_library = function(value) return core.libraries[value] ~= nil end,
   saved_function = function() core.refuse('it calls a function saved in the file, and those never run') end,
   revive = function(objects) return core.attempt(core.revive, objects).cause end,
   start = function()
      return core.attempt(function()
         for name in ('system utilities loading classes preloaded watching torch modules '
               .. 'containers graphs layers packages recurrent autograd requests reflection'):gmatch('%S+') do
            core.use(name)
         end
      end)
   end,
   request = function(action, arguments, n)
      return core.attempt(core.requests[action], unpack(arguments, 1, n))
   end,
}

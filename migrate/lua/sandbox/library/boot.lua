-- The only code that sees the real globals and Python's objects. All else runs in `env`.
local python_host = ...
python = nil
string.dump = nil
-- Compiled loops would ignore the hook that stops them.
if jit then jit.off() end

local pack = function(...) return {n = select('#', ...), ...} end
local weak = function(mode) return setmetatable({}, {__mode = mode}) end
local core = {pack = pack, classes = {}, libraries = weak('k'), is_strict = false, is_luajit = jit ~= nil}
core.settings, core.environment = {}, {}
local env = {}

-- Ends the work, since the sandbox cannot do what Torch7 did. No `pcall` of the user's holds it.
function core.refuse(cause)
   core.refusal = cause
   error(cause, 0)
end

local function checked(ok, ...)
   if ok then return ... end
   local cause, is_refusal = ...
   if is_refusal then core.refuse(cause) end
   error(cause, 0)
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

-- So are inert values, which stand for what the sandbox cannot know: see unknowns.lua.
local causes = weak('k')
core.inert_type, core.causes = core.userdata_class('inert'), causes
function core.new_inert() return newproxy(prototypes.inert) end

local function is_users(info) return info.source:sub(1, 1) == '@' end
-- The name of the code that called the running function. The user's starts with `@`.
function core.caller() return (debug.getinfo(3, 'S') or {source = '='}).source end

local function locals_at(level)
   local found = {}
   for i = 1, 250 do
      local name, value = debug.getlocal(level + 1, i)
      if not name then break end
      found[i] = {name = name, value = value}
   end
   return found
end

-- The functions of the user's that are running, innermost first, each with its file and line.
function core.frames(with_locals)
   local found = {}
   for level = 2, 400 do
      local info = debug.getinfo(level, 'Sl')
      if not info then break end
      if is_users(info) then
         found[#found + 1] = {file = info.source:sub(2), line = info.currentline, first = info.linedefined,
            locals = with_locals and locals_at(level) or nil}
      end
   end
   return found
end

-- Why a function of Lua's or of the sandbox's has failed, if it was handed an inert value.
local function inert_argument()
   for level = 3, 20 do
      local info = debug.getinfo(level, 'S')
      if not info or is_users(info) then return nil end
      for _, variable in ipairs(locals_at(level)) do
         if causes[variable.value] then return causes[variable.value] end
      end
   end
end

-- Thrown to end a script. `core.stopped_by` says why.
local STOP = {}
function core.stop(reason)
   core.stopped_by = reason
   error(STOP)
end

-- Runs at the place of an error, while its frames are alive.
local failed_frames
local function on_error(cause)
   if cause ~= STOP and not core.refusal then core.refusal = inert_argument() end
   failed_frames = failed_frames or core.frames(core.is_script)
   return cause ~= STOP and core.refusal or cause
end
local function protected(handler, action, ...)
   local arguments = pack(...)
   return xpcall(function() return action(unpack(arguments, 1, arguments.n)) end, handler)
end

-- The results of a protected call of the user's, unless its error is one that Torch7 did not have.
local function uncaught(ok, ...)
   if not ok and (... == STOP or core.refusal) then error((...), 0) end
   failed_frames = nil
   return ok, ...
end

function core.compile(text, name)
   if text:byte(1) == 27 then return nil, 'bytecode is never run' end
   local chunk, cause = loadstring(text, name, 't')
   return chunk and setfenv(chunk, env), cause
end

-- Runs a function, and says where in the user's code it failed.
function core.attempt(action, ...)
   core.refusal, failed_frames = nil, nil
   local results = pack(protected(on_error, action, ...))
   local outcome = {ok = results[1], results = pack(unpack(results, 2, results.n)), frames = failed_frames}
   local frame = failed_frames and failed_frames[1]
   if outcome.ok then
      outcome.value = results[2]
   else
      local cause = type(results[2]) == 'string' and results[2] or 'it raised ' .. type(results[2])
      outcome.stopped = results[2] == STOP
      outcome.refused = core.refusal ~= nil
      -- A name that nothing has set, and that was read on the line that failed.
      local unset = not (outcome.refused or outcome.stopped) and frame and core.last_unset
      if unset and unset.frame.file == frame.file and unset.frame.line == frame.line then outcome.unset = unset.name end
      outcome.place = core.syntax_place or frame and frame.file .. ':' .. frame.line
      outcome.cause = outcome.stopped and core.stopped_by or core.refusal or cause:gsub('^[^\n]-:%d+: ', '', 1)
   end
   core.syntax_place, core.refusal, failed_frames = nil, nil, nil
   return outcome
end

-- As `attempt`, with a budget, so that a training loop cannot hold up the loading of a class.
function core.attempt_briefly(...)
   local before = pack(debug.gethook())
   debug.sethook(function() core.refuse('it takes too long') end, '', 2e7)
   local outcome = core.attempt(...)
   debug.sethook(unpack(before, 1, before.n))
   return outcome
end

for name in ([[assert error getmetatable ipairs next pairs rawequal rawget rawset select
               setmetatable tonumber tostring type unpack bit _VERSION]]):gmatch('%S+') do
   env[name] = _G[name]
end
env._G, env.string, env.table, env.math, env.coroutine = env, string, table, math, coroutine
env.os = {time = os.time, clock = os.clock, date = os.date, difftime = os.difftime}
function env.pcall(action, ...)
   if core.caller():sub(1, 1) ~= '@' then
      local results = pack(pcall(action, ...))
      if not results[1] and results[2] == STOP then error(STOP) end
      core.refusal = nil
      return unpack(results, 1, results.n)
   end
   if action == env.require and not core.can_require((...)) then return false, 'module not found' end
   return uncaught(protected(on_error, action, ...))
end
function env.xpcall(action, handler, ...)
   return uncaught(protected(function(cause)
      cause = on_error(cause)
      if cause == STOP or core.refusal then return cause end
      return handler(cause)
   end, action, ...))
end
local resume = coroutine.resume
function coroutine.resume(...) return uncaught(resume(...)) end
-- Gives a chunk other globals. It still sees the helpers that preparation.py has put into it.
function env.setfenv(chunk, globals)
   if type(chunk) ~= 'function' or debug.getinfo(chunk, 'S').source ~= '=a string' then
      core.refuse('it calls setfenv, which the sandbox has only for code from a string')
   end
   return setfenv(chunk, setmetatable({}, {__newindex = globals, __index = function(_, name)
      return name:find('^__') and rawget(env, name) or globals[name]
   end}))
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
function core.variables(action)
   local found = {}
   for i = 1, core.origin(action) and debug.getinfo(action, 'u').nups or 0 do
      local name, value = debug.getupvalue(action, i)
      found[i] = {name = name, value = value}
   end
   return found
end
-- Each also gets a number that is equal for functions which share the variable.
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
   local found = core.variables(action)
   for i, variable in ipairs(found) do variable.identity = identity(action, i, variable.value) end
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
   wrap = wrap, held = held, inert = function(name) return core.inert(name) end,
   blame = function(value) return causes[value] end, describe = describe,
   is_library = function(value) return core.libraries[value] ~= nil end,
   saved_function = function() core.refuse('it calls a function saved in the file, and those never run') end,
   revive = function(objects) return core.attempt(core.revive, objects).cause end,
   start = function()
      return core.attempt(function()
         for name in ('language unknowns system utilities loading globals classes preloaded watching torch modules '
               .. 'passes containers graphs rows weighted layers criteria descriptions '
               .. 'packages recurrent autograd guards requests scripts reflection'):gmatch('%S+') do
            core.use(name)
         end
      end)
   end,
   request = function(action, arguments, n)
      return core.attempt(core.requests[action], unpack(arguments, 1, n))
   end,
}

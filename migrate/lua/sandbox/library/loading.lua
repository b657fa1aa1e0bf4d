-- `require` and `dofile`, and the loading of a file for the sake of one class or definition.
local core = ...
local host = core.host

package = {path = './?.lua;./?/init.lua', cpath = '', loaded = {}, preload = {}, seeall = function() end}

-- The files that have been started.
core.started = {}
local function compiled(path, manner, wanted)
   local chunk, cause = core.compile(host('source', path, manner, wanted), '@' .. path)
   if not chunk then
      core.syntax_place = path .. ':' .. (cause:match(':(%d+): ') or 1)
      core.refuse(cause)
   end
   core.started[path] = core.started[path] or manner ~= 'definitions'
   return chunk
end
core.compiled = compiled

-- Runs an action in which a top-level statement may fail, also in the middle of a pass.
function core.tolerantly(action, ...)
   local was_strict, was_tolerant = core.is_strict, core.is_tolerant
   core.is_strict, core.is_tolerant = false, true
   local results = core.pack(action(...))
   core.is_strict, core.is_tolerant = was_strict, was_tolerant
   return unpack(results, 1, results.n)
end

-- A script runs as it was written. To reach a class, a statement may fail.
local function run(path, ...)
   if core.is_script and not core.is_tolerant then return compiled(path, 'whole')(...) end
   return core.tolerantly(compiled(path, 'tolerant'), ...)
end

local function located(name, first)
   return host('find', core.known(name), first, core.script_folder)
      or error(('cannot open %s: it is not below the --lua folders'):format(name), 0)
end
function dofile(name) return run(located(name, not core.is_script and core.beside() or nil)) end
function loadfile(name) return compiled(located(name), 'whole') end
function include(name) return run(located(name, core.beside())) end
paths.dofile = include

local function file_of(name)
   for template in package.path:gmatch('[^;]+') do
      local found = host('find', template:gsub('%?', function() return (name:gsub('%.', '/')) end), core.script_folder)
      if found and found:find('%.lua$') then return found end
   end
   -- The repo may have been installed as a package, or run from one of its folders.
   return host('look up', 'module', name, core.beside())[1]
end

function core.can_require(name)
   if type(core.known(name)) ~= 'string' then return false end
   local found = package.loaded[name] or package.preload[name] or core.served[name] or file_of(name)
   if not found then core.remark('absent package', name) end
   return found
end

local by_file = {}
local function load_once(path, name)
   if by_file[path] == nil then
      by_file[path] = true
      local value = run(path, name)
      if value ~= nil then by_file[path] = value end
      if type(value) == 'table' and not core.class_of(value) and not rawget(value, '__typename') then
         core.mark_changed(path:match('([^/]+)%.lua$'), value, path)
      end
      for typename, class in next, core.classes do
         if class.file == path then core.mark_changed(typename, class.methods, path) end
      end
   end
   return by_file[path]
end

function require(name)
   if package.loaded[core.known(name)] then return package.loaded[name] end
   local value, path = package.preload[name] or core.served[name], nil
   if type(value) == 'function' then value = value(name) end
   if value == nil then path = file_of(name) end
   if path then
      value = load_once(path, name)
   elseif value == nil then
      value = core.inert_package(name)
      if name:find('^[%a_][%w_]*$') and rawget(_G, name) == nil then rawset(_G, name, value) end
      core.packages[value] = true
   end
   package.loaded[name] = package.loaded[name] or value
   return package.loaded[name]
end
core.packages = {}

-- The tolerant form of a file calls these for each statement at its top level. What a failed
-- statement would have assigned becomes inert.
local failure
function __failed(name)
   local place, cause = failure.place or 'a file', failure.cause:gsub('%. Give it with .*', '')
   return core.setting(name) or core.unknown(name, function(full)
      return ('%s could not set it (%s). Give it with --set %s=VALUE'):format(core.shown(place), cause, full or name)
   end)
end
function __try(names, action, ...)
   local outcome = core.attempt_briefly(action, ...)
   if outcome.ok then return unpack(outcome.results, 1, outcome.results.n) end
   failure = outcome
   for i, name in ipairs(names) do names[i] = __failed(name) end
   return unpack(names)
end
function __step(assignments, action, ...)
   local outcome = core.attempt_briefly(action, ...)
   if outcome.ok and outcome.value ~= __step then return outcome.results end
   for _, assign in ipairs(outcome.ok and {} or assignments) do
      failure = outcome
      core.attempt(assign)
   end
end
function __unpack(results) return unpack(results, 1, results.n) end
function core.shown(place) return host('shown', place) end

-- Loads a file that the running code has not asked for.
function core.load_aside(path, name)
   if core.started[path] then return end
   core.setting_aside(path, false, core.tolerantly, load_once, path, name)
end

function core.load_class(name)
   local paths = host('look up', 'class', name)
   if core.is_script then
      for _, path in ipairs(paths) do
         if core.started[path] then return end
      end
      if paths[1] then host('check alike', name) end
   end
   if paths[1] then core.load_aside(paths[1], name) end
end

-- `require` and `dofile`, and the loading of a class or a global when it is first needed.
local core = ...
local host = core.host

package = {path = './?.lua;./?/init.lua', cpath = '', loaded = {}, preload = {}, seeall = function() end}

local function compiled(path, manner, wanted)
   local chunk, cause = core.compile(host('source', path, manner, wanted), '@' .. path)
   if not chunk then
      core.syntax_place = path .. ':' .. (cause:match(':(%d+): ') or 1)
      core.refuse(cause)
   end
   return chunk
end
core.compiled = compiled

-- A script runs as it was written. To reach a class, a statement may fail.
local function run(path, ...)
   return compiled(path, core.is_script and 'whole' or 'tolerant')(...)
end

local function located(name, first)
   return host('find', name, first, core.script_folder)
      or error(('cannot open %s: it is not below the --lua folders'):format(name), 0)
end
function dofile(name) return run(located(name, not core.is_script and core.beside() or nil)) end
function loadfile(name) return compiled(located(name), 'whole') end
function include(name) return run(located(name, core.beside())) end
paths.dofile = include

local function file_of(name)
   for template in package.path:gmatch('[^;]+') do
      local found = core.find((template:gsub('%?', function() return (name:gsub('%.', '/')) end)))
      if found and found:find('%.lua$') then return found end
   end
   -- The repo may have been installed as a package, or run from one of its folders.
   return host('look up', 'module', name, core.beside())[1]
end

function core.can_require(name)
   return type(name) == 'string'
      and (package.loaded[name] or package.preload[name] or core.served[name] or file_of(name))
end

local by_file = {}
local function load_once(path, name)
   if by_file[path] == nil then
      by_file[path] = true
      local was_strict = core.is_strict
      core.is_strict = false
      local value = run(path, name)
      core.is_strict = was_strict
      if value ~= nil then by_file[path] = value end
   end
   return by_file[path]
end

function require(name)
   if package.loaded[name] then return package.loaded[name] end
   local value, path = package.preload[name] or core.served[name], nil
   if type(value) == 'function' and value ~= lapp then value = value(name) end
   if value == nil then path = file_of(name) end
   if path then
      value = load_once(path, name)
   elseif value == nil then
      value = core.inert(name)
      if name:find('^[%a_][%w_]*$') and rawget(_G, name) == nil then rawset(_G, name, value) end
   end
   package.loaded[name] = package.loaded[name] or value
   return package.loaded[name]
end

-- The tolerant form of a file calls these for each statement at its top level.
local function tolerated(action, ...)
   local outcome = core.attempt_briefly(action, ...)
   core.refusal = nil
   return outcome
end
function __try(count, action, ...)
   local outcome = tolerated(action, ...)
   if outcome.ok then return unpack(outcome.results, 1, outcome.results.n) end
   local failed = {}
   for i = 1, count do
      failed[i] = core.inert(('the local of %s (%s)'):format(outcome.place or 'a file', outcome.cause))
   end
   return unpack(failed)
end
function __step(action, ...)
   local outcome = tolerated(action, ...)
   if outcome.ok and outcome.value ~= __step then return outcome.results end
end
function __unpack(results) return unpack(results, 1, results.n) end

function core.load_class(name)
   local path = host('look up', 'class', name)[1]
   if path then load_once(path, name) end
end

-- Runs only the definitions of a file that sets `name`, which may be dotted.
local tried = {}
function core.load_global(name, every)
   if tried[name] or core.is_script then return end
   tried[name] = true
   local was_strict = core.is_strict
   core.is_strict = false
   for i, path in ipairs(host('look up', 'global', name, core.beside())) do
      if (every or i == 1) and not by_file[path] then compiled(path, 'definitions', name)() end
   end
   core.is_strict = was_strict
end

-- A table whose missing members are looked for in the repo.
function core.on_demand(members, prefix)
   if getmetatable(members) then return members end
   core.libraries[members] = true
   return setmetatable(members, {__index = function(self, key)
      if type(key) ~= 'string' or (core.is_script and prefix == '') then return nil end
      if not core.is_script then core.load_class(prefix .. key) end
      if rawget(self, key) == nil then core.load_global(prefix .. key) end
      local found = rawget(self, key)
      if found == nil and prefix ~= '' and core.is_script then core.last_missing = prefix .. key end
      if prefix == '' and type(found) == 'table' and next(found) == nil then core.on_demand(found, key .. '.') end
      return found
   end})
end
core.on_demand(_G, '')

-- Finds a global that the running code has not set. It comes from `--set`, or else from the file
-- that definitions.py picks. If that cannot pick one, it is inert.
local core = ...
local host = core.host

-- Whether a value is made of numbers, texts, truths, tensors and plain tables alone.
local function is_data(value, depth)
   if type(value) ~= 'table' then return type(value) ~= 'function' and not core.packages[value] end
   if depth > 8 or core.libraries[value] or core.class_of(value) then return false end
   for _, item in next, value do
      if not is_data(item, depth + 1) then return false end
   end
   return true
end
core.is_data = function(value) return is_data(value, 0) end

-- A file that is run for one definition has no say in other globals. What it offers is kept here.
local offers = {}
function core.setting_aside(path, takes_functions, action, ...)
   local before = {}
   for name, value in next, _G do before[name] = value end
   action(...)
   offers[path] = offers[path] or {}
   for name, value in pairs(_G) do
      local is_taken = core.is_data(value) or (takes_functions and type(value) == 'function')
      if value ~= before[name] and not core.resolved[name] and (is_taken or before[name] ~= nil) then
         if offers[path][name] == nil then offers[path][name] = value end
         rawset(_G, name, before[name])
      end
   end
end
core.resolved = {}

-- What a file sets a dotted name to.
local function offered(path, name)
   local root = name:match('^[^.]+')
   local function look()
      local value = offers[path] and offers[path][root]
      if value == nil then value = rawget(_G, root) end
      for step in name:sub(#root + 1):gmatch('[^.]+') do
         if core.is_inert(value) then return value[step] end
         if type(value) ~= 'table' then return nil end
         value = rawget(core.methods_of(value) or value, step)
      end
      return value
   end
   if look() == nil then
      core.setting_aside(path, true, core.tolerantly, core.compiled(path, 'definitions', name))
   end
   return look()
end

local function undecided(name, reason)
   return core.unknown(name, function(full) return ('%s. Give it with --set %s=VALUE'):format(reason, full or name) end)
end

-- The last steps of the settings that lie below a name.
local function given_below(name)
   local keys = {}
   for full in pairs(core.settings) do
      if full:sub(1, #name + 1) == name .. '.' then keys[#keys + 1] = full:sub(#name + 2):match('^[^.]+') end
   end
   return keys
end

-- A text that starts with `@` is an expression of Lua.
local function value_of(setting)
   if type(setting.value) == 'string' and setting.value:sub(1, 1) == '@' and setting.source == '--set' then
      local chunk, cause = loadstring('return ' .. setting.value:sub(2))
      if not chunk then core.refuse(('the setting %s is no expression of Lua: %s'):format(setting.value, cause)) end
      setting.value = chunk()
   end
   return setting.value
end

local resolve

-- A table of the settings below a name. `missing` is asked for its other fields.
local function of_settings(name, members, missing)
   for _, key in ipairs(given_below(name)) do members[tonumber(key) or key] = resolve(name .. '.' .. key) end
   return setmetatable(members, {__index = function(self, key)
      local full = name .. '.' .. tostring(key)
      if type(key) ~= 'string' or core.settings[full] or core.caller():find('^=[%a]+$') then return nil end
      rawset(self, key, (missing(full)))
      return rawget(self, key)
   end})
end

local function lacked(full)
   -- A function over tensors would ask for a tensor's methods.
   core.has_built = core.has_built or rawget(core.classes['torch.DoubleTensor'].methods, full:match('[^.]+$')) == nil
   core.remark('lacked', full)
end

-- The value that `--set` gives a name. Fields that it lacks are nil, and the user is told.
function core.setting(name)
   if core.settings[name] then return value_of(core.settings[name]) end
   if given_below(name)[1] then return of_settings(name, {}, lacked) end
end
function core.no_setting(name) return of_settings(name, {}, lacked) end

local function from_repo(name, choice)
   if choice.kind == 'unknown' then return undecided(name, choice.reason) end
   if choice.kind == 'none' then return nil end
   local value
   if choice.kind == 'constant' then value = assert(loadstring('return ' .. choice.text))() else value = offered(choice.file, name) end
   if choice.source and not core.is_inert(value) then host('remark', 'global', ('`%s` from %s'):format(name, choice.source)) end
   if choice.kind == 'constant' then return value end
   if choice.kind == 'table' and type(value) == 'table' then
      for _, key in ipairs(choice.keys) do
         local own = host('definition', name .. '.' .. key, core.is_script)
         if own.kind ~= 'code' or own.source then value[key] = resolve(name .. '.' .. key) end
      end
      -- Other files may add functions to it.
      if not (choice.keys[1] or value[1]) or not core.is_data(value) then core.on_demand(value, name .. '.') end
   end
   if value == nil then return undecided(name, ('%s does not set it when it is run alone'):format(core.shown(choice.file))) end
   return value
end

local pending = {}
function resolve(name)
   if core.settings[name] then
      core.host('remark', 'global', ('`%s` from %s'):format(name, core.settings[name].source))
      return value_of(core.settings[name])
   end
   if core.is_script and given_below(name)[1] then return core.setting(name) end
   if pending[name] then return nil end
   local started = {}
   for path, is_started in pairs(core.started) do started[#started + 1] = is_started and path or nil end
   pending[name] = true
   local choice = host('definition', name, core.is_script, core.here() or core.asking_for, started)
   local value = from_repo(name, choice)
   pending[name] = nil
   if not given_below(name)[1] then return value end
   local members = type(value) == 'table' and value or {}
   core.libraries[members] = true
   return of_settings(name, members, function(full)
      local found = resolve(full)
      if found == nil and core.is_inert(value) then return value[full:match('[^.]+$')] end
      if found == nil then lacked(full) end
      return found
   end)
end

-- A table whose missing members are looked for in the repo.
function core.on_demand(members, prefix)
   if getmetatable(members) then return members end
   core.libraries[members] = true
   return setmetatable(members, {__index = function(self, key)
      if type(key) ~= 'string' then return nil end
      local name = prefix .. key
      core.load_class(name)
      if rawget(self, key) == nil then
         local value = resolve(name)
         if value ~= nil then rawset(self, key, value) end
         core.resolved[name] = value ~= nil or nil
      end
      if rawget(self, key) == nil and not core.settings[name] and not pending[name] and core.here() then
         core.last_unset = not core.is_tolerant and {name = name, frame = core.frames()[1]} or core.last_unset
         core.remark('unset', name)
      end
      return rawget(self, key)
   end})
end
core.on_demand(_G, '')

-- A method that the repo adds to a stock class.
local tried = {}
function core.load_method(class, key)
   local name = class.name .. '.' .. key
   if tried[name] then return end
   tried[name] = true
   if host('look up', 'global', name)[1] then rawset(class.methods, key, (resolve(name))) end
end

-- A value of a loaded file, which code that is not run here may have changed.
function __changed(name, place)
   if core.settings[name] then return resolve(name) end
   return undecided(name, place .. ' changes it')
end
function core.mark_changed(name, members, path)
   for _, change in ipairs(core.is_script and {} or host('changed fields', name, path)) do
      local key, place, is_code = unpack(change)
      -- Tests replace a method for a while, so that is only named.
      if type(rawget(members, key)) == 'function' then
         host('remark', 'redefined', ('%s.%s at %s'):format(name, key, place))
      elseif not is_code then
         members[key] = __changed(name .. '.' .. key, place)
      end
   end
end

-- Authors added methods to tensors in many ways, so the files that name one are run. The kinds of
-- floats stand for each other in the sandbox, and so share such a method.
local FLOATS = {'torch.FloatTensor', 'torch.DoubleTensor', 'torch.CudaTensor'}
function core.load_tensor_method(key)
   if not tried[key] then
      tried[key] = true
      for _, path in ipairs(host('tensor method', key)) do core.load_aside(path, key) end
   end
   local found
   for _, name in ipairs(FLOATS) do found = found or rawget(core.classes[name].methods, key) end
   for _, name in ipairs(FLOATS) do
      local methods = core.classes[name].methods
      if rawget(methods, key) == nil then rawset(methods, key, found) end
   end
end

-- The general packages that scripts require. Each file of utilities/ loads when it is first needed.
local core = ...

local loaded = {}
function core.utility(file)
   loaded[file] = loaded[file] or core.use('utilities/' .. file)
   return loaded[file]
end

-- The name that `require` takes, and the file that serves it.
local FILES = {
   paths = 'paths', sys = 'sys', xlua = 'xlua', threads = 'threads', ['pl.class'] = 'class', ['pl.dir'] = 'dir',
   ['pl.file'] = 'file', ['pl.lapp'] = 'lapp', ['pl.List'] = 'list', ['pl.path'] = 'path',
   ['pl.pretty'] = 'pretty', ['pl.stringx'] = 'stringx', ['pl.tablex'] = 'tablex', ['pl.utils'] = 'utils',
}
for name, file in pairs(FILES) do
   core.served[name] = function() return core.utility(file) end
end

function core.served.lfs()
   rawset(_G, 'lfs', core.utility('lfs'))
   return core.utility('lfs')
end
function core.served.cjson() return core.utility('json').cjson() end
core.served['cjson.safe'] = core.served.cjson

-- Repos often hold their own copy of these, of any version. Nil lets `require` load that.
local function unless_in_repo(name, make)
   core.served[name] = function()
      if not core.host('look up', 'module', name)[1] then return make() end
   end
end
unless_in_repo('moses', function() return core.utility('moses') end)
unless_in_repo('dkjson', function() return core.utility('json').dkjson end)
unless_in_repo('json', function()
   rawset(_G, 'json', core.utility('json').json)
   return core.utility('json').json
end)

-- The module of Penlight that has this short name, if it is served.
function core.penlight(name)
   local file = type(name) == 'string' and FILES['pl.' .. name]
   if file then return core.utility(file) end
end
-- `th` had required this already: see preloaded.lua.
function core.served.pl() return true end
core.served['pl.import_into'] = function()
   return function(into)
      if into == _G then return _G, _G end
      if into ~= nil then core.refuse('it imports Penlight into a table, which the sandbox does not support') end
      local modules = setmetatable({}, {__index = function(_, name)
         return core.penlight(name) or core.inert('pl.' .. tostring(name))
      end})
      return modules, modules
   end
end

paths = core.utility('paths')

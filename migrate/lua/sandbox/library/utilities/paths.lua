-- Torch7's `paths`. Making and removing report success, and do nothing.
local core = ...
local serving, folders = core.utility('serving'), core.utility('folders')
local paths, serve = serving.package('paths')

serve('concat', 'string|number...', function(...)
   local whole = '.'
   for _, part in ipairs{...} do
      whole = tostring(part):sub(1, 1) == '/' and part or whole .. '/' .. part
   end
   return folders.absolute(whole)
end)
serve('dirname', 'string', function(path)
   if path:find('^/+$') then return path end
   local folder = path:match('^(.*)/[^/]+/*$')
   if folder == '' then return '/' end
   return folder or '.'
end)
serve('basename', 'string, string|nil', function(path, suffix)
   local name = path:match('([^/]+)/*$') or ''
   if not suffix or suffix == '' then return name end
   return name:match('^(.*)%.' .. serving.literal((suffix:gsub('^%.', ''))) .. '$') or name
end)
serve('extname', 'string', function(path) return path:match('%.([^.]*)$') end)
serving.pass_inert(paths, 'concat dirname basename extname')

paths.cwd = folders.current
serve('thisfile', 'string|nil, nil', function(name)
   if name then return paths.concat(core.beside(), name) end
   return core.here()
end)

serve('filep', 'string', function(path) return core.is_file(path) end)
serve('dirp', 'string', function(path) return core.is_folder(path) end)
serve('dir', 'string', function(folder) return core.is_folder(folder) and folders.entries(folder) or nil end)
serve('files', 'string, string|function|nil', function(folder, wanted)
   local names = {}
   for _, name in ipairs(paths.dir(folder) or {}) do
      local is_wanted = true
      if type(wanted) == 'string' then is_wanted = name:find(wanted) end
      if type(wanted) == 'function' then is_wanted = serving.known(wanted(name)) end
      if is_wanted then names[#names + 1] = name end
   end
   return serving.iterator(names)
end)
serve('iterfiles', 'string', function(folder)
   return paths.files(folder, function(name) return not name:find('^%.%.?$') and core.is_file(folder .. '/' .. name) end)
end)
serve('iterdirs', 'string', function(folder)
   return paths.files(folder, function(name) return not name:find('^%.%.?$') and core.is_folder(folder .. '/' .. name) end)
end)

paths.mkdir, paths.rmdir, paths.rmall, paths.tmpname = serving.success, serving.success, serving.success, os.tmpname

-- `paths.home` asks the environment only if a script reads it.
local unserved = getmetatable(paths).__index
return setmetatable(paths, {__index = function(self, name)
   if name == 'home' then return os.getenv('HOME') or '.' end
   return unserved(self, name)
end})

-- Penlight's `path`, as on Unix.
local core = ...
local serving, folders, lfs = core.utility('serving'), core.utility('folders'), core.utility('lfs')
local path, serve = serving.package('pl.path')

path.sep, path.dirsep, path.is_windows, path.tmpname = '/', ':', false, os.tmpname
path.attrib = lfs.attributes
for name in ('chdir currentdir dir mkdir rmdir'):gmatch('%S+') do path[name] = lfs[name] end

serve('exists', 'string', function(name) return core.find(name) ~= nil and name end)
serve('isfile', 'string', function(name) return core.is_file(name) end)
serve('isdir', 'string', function(name) return core.is_folder(name) end)
serve('getsize', 'string', function(name) return lfs.attributes(name, 'size') end)
serve('getmtime', 'string', function(name) return lfs.attributes(name, 'modification') end)

serve('isabs', 'string', function(name) return name:sub(1, 1) == '/' end)
serve('splitpath', 'string', function(name)
   local folder, last = name:match('^(.*)/(.*)')
   return folder or '', last or name
end)
serve('splitext', 'string', function(name)
   local stem, extension = name:match('^(.*)(%.[^/]*)$')
   return stem or name, extension or ''
end)
serve('dirname', 'string', function(name) return (path.splitpath(name)) end)
serve('basename', 'string', function(name) return (select(2, path.splitpath(name))) end)
serve('extension', 'string', function(name) return (select(2, path.splitext(name))) end)

serve('join', 'string, string...', function(whole, ...)
   for _, part in ipairs{...} do
      if path.isabs(part) then whole = '' end
      whole = whole .. (whole:find('[^/]$') and '/' or '') .. part
   end
   return whole
end)
serve('normpath', 'string', function(name)
   local root = name:match('^/*')
   local normal = (#root > 2 and '/' or root) .. table.concat(folders.steps(name), '/')
   return normal == '' and '.' or normal
end)
serve('abspath', 'string, string|nil', function(name, start)
   name = name:gsub('/$', '') -- so the root stands for the working folder, as it did in Penlight
   if start then return path.normpath(path.join(start, name)) end
   return folders.absolute(name)
end)
serve('expanduser', 'string', function(name)
   if name:sub(1, 1) ~= '~' then return name end
   return (os.getenv('HOME') or core.inert('the home folder')) .. name:sub(2)
end)
serving.pass_inert(path, 'dirname basename extension join normpath abspath expanduser')

return path

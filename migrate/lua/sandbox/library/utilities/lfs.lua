-- LuaFileSystem. Making and removing report success, and do nothing.
local core = ...
local serving, folders = core.utility('serving'), core.utility('folders')
local lfs, serve = serving.package('lfs')

lfs.currentdir = folders.current
lfs.mkdir, lfs.rmdir, lfs.touch = serving.success, serving.success, serving.success
serving.withhold(lfs, 'lfs', 'chdir') -- it would change which files later names mean

serve('attributes', 'string, string|nil', function(path, field)
   local found = core.find(path)
   if not found then
      return nil, ("cannot obtain information from file '%s': No such file or directory"):format(path), 2
   end
   local size, modification = core.host('size and time', found)
   local attributes = core.partly('lfs.attributes()', {
      mode = core.is_folder(path) and 'directory' or 'file', size = size, modification = modification,
   })
   if field then return attributes[field] end
   return attributes
end)

serve('dir', 'string', function(folder)
   if not core.is_folder(folder) then error(('cannot open %s: No such file or directory'):format(folder), 0) end
   return serving.iterator(folders.entries(folder))
end)

return lfs

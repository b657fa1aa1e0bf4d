-- Penlight's `dir`. Making, copying and removing report success, and do nothing.
local core = ...
local serving, path, List = core.utility('serving'), core.utility('path'), core.utility('list')
local dir, serve = serving.package('pl.dir')

dir.makepath, dir.rmtree, dir.copyfile, dir.movefile = serving.success, serving.success, serving.success, serving.success

local WILDCARDS = {['*'] = '.*', ['?'] = '.'}
serve('fnmatch', 'string, string', function(name, mask)
   local pattern = mask:gsub('%p', function(sign) return WILDCARDS[sign] or '%' .. sign end)
   local matches = name:find('^' .. pattern .. '$') ~= nil
   if not matches and name:find(pattern .. '$') then
      core.refuse(('releases of Penlight disagree on whether the mask %s matches %s. Start it with *'):format(mask, name))
   end
   return matches
end)
serve('filter', 'table, string', function(names, mask) return List.filter(List():extend(names), dir.fnmatch, mask) end)

local function paths_in(folder)
   if not core.is_folder(folder) then error(folder .. ' is not a directory', 0) end
   return List(core.entries(folder)):map(function(name) return path.join(folder, name) end)
end
local function files_below(folder)
   local files = List()
   for entry in paths_in(folder):iter() do files:extend(core.is_folder(entry) and files_below(entry) or {entry}) end
   return files
end

-- A mask is held against the whole path.
serve('getfiles', 'string, string|nil', function(folder, mask) return dir.filter(paths_in(folder):filter(path.isfile), mask or '*') end)
serve('getallfiles', 'string, string|nil', function(folder, mask) return dir.filter(files_below(folder), mask or '*') end)
serve('getdirectories', 'string', function(folder) return paths_in(folder):filter(path.isdir) end)

return dir

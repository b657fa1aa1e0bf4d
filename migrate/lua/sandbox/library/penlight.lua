-- Penlight.
local core = ...

local function merged(into, from)
   for key, value in pairs(from) do into[key] = value end
   return into
end
local tables = {update = merged, copy = function(from) return merged({}, from) end}
function tables.insertvalues(into, from)
   for _, value in ipairs(from) do into[#into + 1] = value end
   return into
end
function tables.keys(from)
   local keys = {}
   for key in pairs(from) do keys[#keys + 1] = key end
   return keys
end
function tables.size(from) return #tables.keys(from) end
function tables.map(action, from, ...)
   local results = {}
   for key, value in pairs(from) do results[key] = action(value, ...) end
   return results
end
function tables.deepcopy(from) return core.deep_copy(from) end

local pl_path = core.partly('pl.path', {join = paths.concat, dirname = paths.dirname, basename = paths.basename,
   exists = core.find, isfile = core.is_file, isdir = core.is_folder, mkdir = paths.mkdir})
-- `th` loaded Penlight for every script.
tablex, stringx = core.partly('tablex', tables), core.partly('stringx', {split = string.split})
core.served['pl.tablex'], core.served['pl.stringx'], core.served['pl.path'] = tablex, stringx, pl_path
function core.served.pl() path = pl_path; return true end

-- The packages `paths` and `sys`.
local core = ...
local here, dirname, is_folder, is_file, listing = core.here, core.dirname, core.is_folder, core.is_file, core.listing
local function nothing() end
local function success() return true end

function string.split(text, separator)
   local parts, from = {}, 1
   while from <= #text do
      local first, last = text:find(separator or '%s+', from)
      if not first or last < first then first, last = #text + 1, #text + 1 end
      if first > 1 then parts[#parts + 1] = text:sub(from, first - 1) end
      from = last + 1
   end
   return parts
end

local function basename(path, suffix)
   local name = path:match('([^/]+)/*$') or path
   return suffix and name:gsub('%.?' .. suffix:gsub('^%.', ''):gsub('%p', '%%%0') .. '$', '') or name
end
local function join(path, ...)
   for _, part in ipairs{...} do path = part:sub(1, 1) == '/' and part or path .. '/' .. part end
   return path
end
local function each(list)
   local i = 0
   return function() i = i + 1; return list[i] end
end

paths = {
   concat = join, dirname = dirname,
   basename = function(...) return (basename(...)) end, filep = is_file, dirp = is_folder,
   mkdir = success, rmall = success, dir = listing, tmpname = os.tmpname, home = '.',
   extname = function(path) return path:match('%.(%w+)$') end,
   cwd = function() return core.find('.') end,
   files = function(name) return each(listing(name)) end,
   thisfile = function(name) return name and join(core.beside(), name) or here() end,
}
paths.iterfiles = paths.files
sys = {tic = nothing, toc = function() return 0 end, clock = os.clock, sleep = nothing,
   fpath = function() return core.beside(), paths.basename(arg[0] or '') end,
   execute = function() return '' end, concat = join, dirname = dirname, basename = paths.basename,
   filep = is_file, dirp = is_folder, COLORS = setmetatable({}, {__index = function() return '' end})}
sys.fexecute, sys.split = sys.execute, string.split

core.served.paths, core.served.sys = paths, sys

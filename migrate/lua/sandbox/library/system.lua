-- What scripts took for granted. Reading works below the user's folders. Writing and running
-- report success, and do nothing.
local core = ...
local host = core.host
local function nothing() end
local function success() return true end

print, arg = nothing, {}
function collectgarbage() return 0 end
table.unpack, table.pack = unpack, core.pack
math.mod, string.gfind = math.fmod, string.gmatch

local log, format = math.log, string.format
function math.log(x, base) return base and log(x) / log(base) or log(x) end
function string.format(text, ...)
   local values = core.pack(...)
   for i = 1, values.n do
      if type(values[i]) ~= 'number' then values[i] = tostring(values[i]) end
   end
   return format(text, unpack(values, 1, values.n))
end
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

-- `#x` is rewritten to this, since Lua 5.1 does not ask a table for its length.
function __length(value)
   local meta = type(value) == 'table' and getmetatable(value)
   local own = type(meta) == 'table' and rawget(meta, '__len')
   return own and own(value) or #value
end

function __same(...) return ... end

local function here()
   local frame = core.frames()[1]
   return frame and frame.file
end
local function dirname(path) return path:match('^(.+)/[^/]+/*$') or (path:sub(1, 1) == '/' and '/' or '.') end
local function basename(path, suffix)
   local name = path:match('([^/]+)/*$') or path
   return suffix and name:gsub('%.?' .. suffix:gsub('^%.', ''):gsub('%p', '%%%0') .. '$', '') or name
end
function core.beside()
   local file = here() or core.asking_for
   return file and dirname(file)
end
function core.find(name) return host('find', name, core.script_folder) end
local function is_folder(name) return core.find(name) ~= nil and host('list', core.find(name)) ~= nil end
local function is_file(name) return core.find(name) ~= nil and not is_folder(name) end
local function join(path, ...)
   for _, part in ipairs{...} do path = part:sub(1, 1) == '/' and part or path .. '/' .. part end
   return path
end
local function listing(name) return is_folder(name) and host('list', core.find(name)) or {} end
local function each(list)
   local i = 0
   return function() i = i + 1; return list[i] end
end

local function sink()
   return setmetatable({}, {__index = function() return function(self) return self end end})
end
core.sink = sink

local function reader(text)
   local file, at = {close = success}, 1
   local function one(how)
      if type(how) == 'number' then
         at = at + how
         return at - how <= #text and text:sub(at - how, at - 1) or nil
      end
      local kind = (how or 'l'):match('%a')
      if kind ~= 'a' and at > #text then return nil end
      local pattern = ({a = '^(.*)', n = '^%s*([-+.%deE]*)', l = '^([^\n]*)\n?'})[kind]
      local _, last, found = text:find(pattern, at)
      at = last + 1
      if kind == 'n' then return tonumber(found) end
      return kind == 'l' and found:gsub('\r$', '') or found
   end
   function file:read(how, ...)
      if ... then return (one(how)), self:read(...) end
      return (one(how))
   end
   function file:lines() return function() return (one()) end end
   return file
end

io = {write = nothing, flush = nothing, stdout = sink(), stderr = sink(), close = success}
function io.open(name, mode)
   if mode and mode:find('[wa+]') then return sink() end
   if not is_file(name) then return nil, name .. ': no such file below the --lua folders' end
   return reader((host('read', core.find(name)):gsub('^\239\187\191', '')))
end
function io.lines(name) return assert(io.open(name)):lines() end
function io.popen() return reader('') end
os.getenv, os.remove, os.rename, os.exit = function() return nil end, success, success, core.stop
function os.execute() return true, 'exit', 0 end
function os.tmpname() return 'withheld' end
debug = {traceback = function(text) return text or '' end}
function debug.getinfo() return {source = '@' .. (here() or ''), short_src = here() or ''} end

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

-- Options come from `arg`, which holds what follows `--` on the command line.
local function parse(defaults, words, positional)
   local options, i, nth = {}, 1, 0
   for _, option in pairs(defaults) do options[option.key] = option.value end
   while words[i] do
      local option = defaults[words[i]]
      if not option then
         nth = nth + 1
         if not positional[nth] then core.refuse('the script has no option ' .. words[i]) end
         options[positional[nth]] = tonumber(words[i]) or words[i]
      elseif option.is_flag then
         options[option.key] = not option.value
      else
         i = i + 1
         local word = words[i] or core.refuse('the option ' .. words[i - 1] .. ' needs a value')
         options[option.key] = type(option.value) ~= 'number' and word or tonumber(word)
            or core.refuse('the option ' .. words[i - 1] .. ' needs a number')
      end
      i = i + 1
   end
   return options
end
core.parse_options = parse

function lapp(text)
   local defaults, positional = {}, {}
   for line in text:gmatch('[^\n]+') do
      local flags, rest = line:match('^%s*(%-[%w_-]+%s*,%s*%-%-[%w_-]+)(.*)')
      if not flags then flags, rest = line:match('^%s*(%-[%w_-]+)(.*)') end
      if flags then
         local kind = rest:match('^%s*(%b())')
         local given = kind and kind:match('default%s+(.-)%s*%)$')
         local option = {key = flags:match('([%w_][%w_-]*)$'):gsub('%-', '_'), is_flag = not kind, value = false}
         if kind then option.value = given and (tonumber(given) or given:match('^["\'](.*)["\']$') or given) end
         if given == 'true' or given == 'false' then option.value, option.is_flag = given == 'true', true end
         for flag in flags:gmatch('%-[%w_-]+') do defaults[flag] = option end
      end
      positional[#positional + 1] = line:match('^%s*<([%w_]+)>')
   end
   return parse(defaults, arg, positional)
end

xlua = {progress = nothing, log = nothing, print = nothing}
function xlua.require(name) return require(name) end
function xlua.unpack(given, _, _, ...)
   local named = #given == 1 and type(given[1]) == 'table' and not getmetatable(given[1]) and given[1]
   local values, list = {}, {}
   for i, spec in ipairs{...} do
      if named and not named[1] then list[i] = named[spec.arg] else list[i] = given[i] end
      if list[i] == nil then list[i] = spec.default end
      values[spec.arg] = list[i]
   end
   return values, unpack(list, 1, select('#', ...))
end
function xlua.unpack_class(object, ...)
   for name, value in pairs((xlua.unpack(...))) do object[name] = value end
end

local moses = {}
function moses.bindn(action, ...)
   local first = core.pack(...)
   return function(...)
      local all, later = {unpack(first, 1, first.n)}, core.pack(...)
      for i = 1, later.n do all[first.n + i] = later[i] end
      return action(unpack(all, 1, first.n + later.n))
   end
end
moses.bind = moses.bindn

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

-- The part of a package that is served. The rest of it is inert.
function core.partly(name, served)
   return setmetatable(served, {__index = function(_, key) return core.inert(name .. '.' .. tostring(key)) end})
end
local pl_path = core.partly('pl.path', {join = join, dirname = dirname, basename = paths.basename,
   exists = core.find, isfile = is_file, isdir = is_folder, mkdir = success})
-- `th` loaded Penlight for every script.
tablex, stringx = core.partly('tablex', tables), core.partly('stringx', {split = string.split})
core.served = {
   paths = paths, sys = sys, xlua = core.partly('xlua', xlua), os = os, io = io, math = math,
   string = string, table = table, debug = debug, moses = core.partly('moses', moses),
   ['pl.tablex'] = tablex, ['pl.stringx'] = stringx, ['pl.lapp'] = lapp, ['pl.path'] = pl_path,
   pl = function() path = pl_path; return true end,
}

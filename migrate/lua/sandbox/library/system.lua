-- What scripts took for granted. Reading works below the user's folders. Writing and running
-- report success, and do nothing.
local core = ...
local host = core.host
local function nothing() end
local function success() return true end

print, arg = nothing, {}
function collectgarbage() return 0 end

local function here()
   local frame = core.frames()[1]
   return frame and frame.file
end
local function dirname(path) return path:match('^(.+)/[^/]+/*$') or (path:sub(1, 1) == '/' and '/' or '.') end
function core.beside()
   local file = here() or core.asking_for
   return file and dirname(file)
end
-- A file that is not there is remarked on, and one that may not be read is an error.
local written = {}
function core.find(name)
   if written[core.known(name)] then
      core.refuse(('it reads %s, which it has written before. The sandbox writes no files'):format(name))
   end
   local found = host('find', name, core.script_folder)
   if not found then core.remark('absent file', name) end
   return found
end
function core.withhold(name) written[name] = true end
local function is_folder(name) return core.find(name) ~= nil and host('list', core.find(name)) ~= nil end
local function is_file(name) return core.find(name) ~= nil and not is_folder(name) end
local function listing(name) return is_folder(name) and host('list', core.find(name)) or {} end
-- As `listing`, for the user's code, since the author's folder may have held other files.
function core.entries(name)
   core.remark('listing', ('%s (%d)'):format(core.shown(core.find(name) or name), #listing(name)))
   return listing(name)
end
core.here, core.dirname, core.is_folder, core.is_file, core.listing = here, dirname, is_folder, is_file, listing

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
   if mode and mode:find('[wa+]') then
      core.withhold(name)
      return sink()
   end
   if not is_file(name) then return nil, name .. ': no such file below the --lua folders' end
   return reader((host('read', core.find(name)):gsub('^\239\187\191', '')))
end
function io.lines(name) return assert(io.open(name)):lines() end
function io.popen() return core.inert('the output of a program') end
function io.read() return core.unknown('io.read', 'it reads from the terminal, and the sandbox has none') end
function os.getenv(name)
   if core.environment[core.known(name)] == nil then core.remark('environment', name) end
   return core.environment[name]
end
function os.exit() core.stop('it calls os.exit') end
os.remove, os.rename = success, success
function os.execute() return true, 'exit', 0 end
function os.tmpname() return 'withheld' end
debug = {traceback = function(text) return text or '' end}
function debug.getregistry() core.refuse('it calls debug.getregistry, which the sandbox does not have') end
function debug.getinfo() return {source = '@' .. (here() or ''), short_src = here() or ''} end

-- The part of a package that is served. The rest of it is inert.
function core.partly(name, served)
   return setmetatable(served, {__index = function(_, key) return core.inert(name .. '.' .. tostring(key)) end})
end
core.served = {os = os, io = io, math = math, string = string, table = table, debug = debug, coroutine = coroutine, bit = bit}

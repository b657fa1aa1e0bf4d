-- The `torch` table, and the tensor and storage classes. Python does the computing.
local core = ...
local names, kinds = core.host('names')
local function nothing() end
local function each(words) return words:gmatch('%S+') end

-- `apply` works on a copy of the elements. This writes them back before any other call can look.
local write_back
local function host(...)
   local pending = write_back
   write_back = nil
   if pending then pending() end
   return core.host(...)
end

-- A function of Torch7's that is not served. A script that tests for it must still find it.
function core.lacking(name)
   return function() core.refuse(('it calls %s, which the sandbox does not have'):format(name)) end
end

local shared = {}
for _, name in ipairs(names) do
   shared[name] = function(...) return host(name, true, ...) end
   torch[name] = function(...) return host(name, false, ...) end
end
for _, name in ipairs(host('piecewise')) do
   shared[name], torch[name] = core.watched(name, shared[name]), core.watched(name, torch[name])
end
-- These serve the library alone, are only methods, or are only functions. A repo may use the names.
local INTERNAL = 'newTensor newStorage newGenerator cast get put element repeats values copies '
   .. 'flatten times topk_reversed '
for name in each(INTERNAL .. [[clone contiguous copy dim elementSize index indexAdd indexCopy indexFill
   isContiguous isSameSizeAs isSetTo isSize maskedCopy maskedFill maskedSelect nDimension nElement narrow
   resize resizeAs select set size storage storageOffset stride sub t transpose unfold]]) do
   torch[name] = nil
end
for name in each(INTERNAL .. 'manualSeed seed initialSeed getRNGState setRNGState pointer') do shared[name] = nil end

for name in each([[Allocator PipeFile TestSuite Tester getenv loadobj metatype multinomialAlias saveobj
   multinomialAliasSetup multinomialAliasSetup_ multinomialAlias_ newmetatable packageLuaPath pushudata
   setenv test]]) do
   torch[name] = core.lacking('torch.' .. name)
end
for name in each('multinomialAliasSetup_ multinomialAlias_ read write') do
   shared[name] = core.lacking('Tensor:' .. name)
end

local function kind_of(name) return name:match('^torch%.(%a+)Tensor$') or error('unknown type ' .. name, 0) end
function torch.isTensor(value) return (torch.typename(value) or ''):find('^torch%.%a+Tensor$') ~= nil end
function torch.isStorage(value) return (torch.typename(value) or ''):find('^torch%.%a+Storage$') ~= nil end

function shared:type(name)
   if not name then return torch.typename(self) end
   return host('cast', true, self, kind_of(name == 'torch.Tensor' and torch.getdefaulttensortype() or name))
end
function shared:typeAs(other) return self:type(other:type()) end
function shared:real() return self:type(torch.getdefaulttensortype()) end
shared.isTensor, shared.retain, shared.free = torch.isTensor, nothing, nothing
function shared:cdata() return self end
function shared:data() core.refuse('it asks for a raw pointer, which needs ffi') end
torch.cdata, torch.data = shared.cdata, shared.data
function shared:getDevice() return 1 end

-- The pieces may go into a given table, which is emptied first.
for name in each('split chunk') do
   local cut = shared[name]
   shared[name] = function(into, ...)
      if type(into) ~= 'table' then return cut(into, ...) end
      for key in next, into do into[key] = nil end
      for i, piece in ipairs(cut(...)) do into[i] = piece end
      return into
   end
   torch[name] = shared[name]
end

-- A last argument may name the type to make.
for name in each('zeros ones eye range linspace logspace rand randn randperm') do
   local make = torch[name]
   torch[name] = function(...)
      local given = core.pack(...)
      local kind = type(given[given.n]) == 'string' and given[given.n]:match('^torch%.(%a+)Tensor$')
      if not kind then return make(...) end
      return make(torch[kind .. 'Tensor'](), unpack(given, 1, given.n - 1))
   end
end

-- A GPU had a generator of its own, whose numbers the sandbox cannot give.
local is_gpu_seeded = false
local function seed_gpu() is_gpu_seeded = true end
for name in each('bernoulli cauchy exponential geometric logNormal multinomial normal rand randn uniform') do
   for _, owner in ipairs{shared, torch} do
      local draw = owner[name]
      owner[name] = function(...)
         local drawn = draw(...)
         local is_on_gpu = (torch.type(drawn) .. torch.type((...))):find('Cuda')
         local frame = is_gpu_seeded and is_on_gpu and not core.is_strict and core.frames()[1]
         if frame then host('remark', 'gpu draw', frame.file .. ':' .. frame.line) end
         return drawn
      end
   end
end

function shared:map2(a, b, action)
   local function values_of(x) return x and host('values', true, x) end
   local function element(x, i) return x and host('element', true, x, i) end
   local values, others, thirds = values_of(self), values_of(a), values_of(b)
   if (others and #others ~= #values) or (thirds and #thirds ~= #values) then error('inconsistent tensor size', 0) end
   local function is_alias(x)
      return x and #values > 0 and torch.pointer(x:storage()) == torch.pointer(self:storage()) and not x:isSetTo(self)
   end
   local function call(x, y, z)
      local result
      if b then result = action(x, y, z) elseif a then result = action(x, y) else result = action(x) end
      return result ~= nil and (tonumber(result) or error('the function must return a number or nil', 0))
   end
   local function store() core.host('copy', true, self, values) end
   local place = 1
   -- On the copy, for as long as nothing could tell the difference.
   if not (host('repeats', true, self) or is_alias(a) or is_alias(b)) then
      write_back = store
      while values[place] and write_back == store do
         local result = call(values[place], others and others[place], thirds and thirds[place])
         if result and write_back ~= store then host('element', true, self, place, result) end
         values[place], place = result or values[place], place + 1
      end
      if write_back == store then write_back = nil; store() end
   end
   for i = place, #values do
      local result = call(element(self, i), element(a, i), element(b, i))
      if result then host('element', true, self, i, result) end
   end
   return self
end
function shared:map(other, action) return self:map2(other, nil, action) end
function shared:apply(action) return self:map2(nil, nil, action) end
-- Before 2016 a kernel was reached as `input.nn.Class_method(module, ...)`.
shared.nn = setmetatable({}, {__index = function(_, name) return core.old_kernel(name) end})
shared.THNN = setmetatable({}, {__index = function(_, name) return core.kernel(name) end})

local operators = {
   __len = function(x) return x:size() end,
   __unm = function(x) return torch.mul(x, -1) end,
   __add = function(a, b) return type(a) == 'number' and torch.add(b, a) or torch.add(a, b) end,
   __sub = function(a, b) return type(a) == 'number' and torch.mul(b, -1):add(a) or torch.csub(a, b) end,
   __div = function(a, b) return torch.div(a, b) end,
   __mod = function(a, b) return torch.remainder(a, b) end,
   __mul = function(a, b)
      if type(a) == 'number' then a, b = b, a end
      return type(b) == 'number' and torch.mul(a, b) or host('times', false, a, b)
   end,
}
local function same_storage(a, b) return torch.pointer(a) == torch.pointer(b) end

-- Not in Torch7's layout, but it too differs when the values do, since such texts served as keys.
local function as_text(x)
   local flat = torch.isStorage(x) and x:totable() or x:nElement() <= 1000 and host('values', true, x)
   local sizes = torch.isStorage(x) and #flat or table.concat(x:size():totable(), 'x')
   if sizes == '' then return ('[%s with no dimension]\n'):format(torch.typename(x)) end
   local values = flat and table.concat(flat, '\n') or host('fingerprint', x)
   return ('%s\n[%s of size %s]\n'):format(values, torch.typename(x), sizes)
end

local function declare(kind, family, methods)
   local name = 'torch.' .. kind .. family
   local meta = core.userdata_class(name)
   for key, value in pairs(methods) do meta[key] = value end
   function meta.__index(self, key)
      if type(key) ~= 'string' or key:find('^%-?%d') then return host('get', true, self, key) end
      if meta[key] == nil and family == 'Tensor' then core.load_tensor_method(key) end
      return meta[key]
   end
   function meta.__newindex(self, key, value) host('put', true, self, key, value) end
   meta.__tostring = as_text
   return core.declare(name, meta, nil, function(...) return host('new' .. family, false, kind, ...) end).methods
end

for _, kind in ipairs(kinds) do
   local method = kind:sub(1, 1):lower() .. kind:sub(2)
   shared[method] = function(self) return host('cast', true, self, kind) end
end
for _, kind in ipairs(kinds) do
   local tensor = declare(kind, 'Tensor', shared)
   for event, action in pairs(operators) do tensor[event] = action end
   declare(kind, 'Storage', {
      size = shared.size, resize = shared.resize, fill = shared.fill, copy = shared.copy,
      totable = shared.totable, elementSize = shared.elementSize, cdata = shared.cdata,
      data = shared.data, retain = nothing, free = nothing, __len = operators.__len, __eq = same_storage,
      read = core.lacking('Storage:read'), write = core.lacking('Storage:write'),
   })
end

-- Gives the bytes as a string, or takes them from one.
local function string_of(storage, text)
   if text then return storage:resize(#text):copy(torch.ByteStorage{text:byte(1, -1)}) end
   local letters = storage:totable()
   for i, code in ipairs(letters) do letters[i] = string.char(code % 256) end
   return table.concat(letters)
end
torch.CharStorage.string, torch.ByteStorage.string = string_of, string_of

local generator = core.userdata_class('torch.Generator')
generator.__index = generator
generator.read, generator.write = core.lacking('Generator:read'), core.lacking('Generator:write')
core.declare('torch.Generator', generator, nil, function() return host('newGenerator', false) end)

function torch.getdefaulttensortype() return 'torch.' .. host('default') .. 'Tensor' end
function torch.setdefaulttensortype(name)
   local kind = host('default', kind_of(name))
   torch.Tensor, torch.Storage = torch[kind .. 'Tensor'], torch[kind .. 'Storage']
end
torch.setdefaulttensortype(torch.getdefaulttensortype())

local tensor_pointer, addresses, count = torch.pointer, setmetatable({}, {__mode = 'k'}), 0
function torch.pointer(value)
   if type(value) == 'userdata' then return tensor_pointer(value) end
   if not addresses[value] then count = count + 1; addresses[value] = count end
   return addresses[value]
end
function torch.isequal(a, b) return a == b end

torch.setnumthreads = nothing
torch.updatethreadlocals, torch.updateerrorhandlers = nothing, nothing
function torch.setheaptracking(is_on) torch._heaptracking = is_on end
torch.setheaptracking(true)
function torch.getnumthreads() return 1 end
torch.getnumcores = torch.getnumthreads
function torch.isatty() return false end
function torch.tic() return 0 end
torch.toc = torch.tic
function torch.load(name) return host('load', core.find(name) or name) end
function torch.include(_, name) return include(name) end

core.use('serializing')

local Timer = core.stock_class('torch.Timer')
for name in each('reset resume stop') do Timer[name] = function(self) return self end end
-- A pass may add up its times. A script may print them, but must not depend on them.
function Timer:time()
   local seconds = core.is_strict and 0 or core.unknown('the time of a torch.Timer', 'the sandbox has another speed')
   return {real = seconds, user = seconds, sys = seconds}
end

cutorch = core.partly('cutorch', {
   setDevice = nothing, synchronize = nothing, synchronizeAll = nothing, manualSeed = seed_gpu,
   manualSeedAll = seed_gpu, setHeapTracking = nothing, setKernelPeerToPeerAccess = nothing,
   getDevice = function() return 1 end, getDeviceCount = function() return 1 end,
   getMemoryUsage = function() return 2 ^ 33, 2 ^ 33 end, hasHalf = false,
   withDevice = function(_, action) return action() end,
})
core.libraries[cutorch] = true
core.served.torch, core.served.cutorch = torch, cutorch

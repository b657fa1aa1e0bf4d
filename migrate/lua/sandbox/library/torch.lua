-- The `torch` table, and the tensor and storage classes. Python does the computing.
local core = ...
local host = core.host
local names, kinds = host('names')
local function nothing() end

local shared = {}
for _, name in ipairs(names) do
   shared[name] = function(...) return host(name, true, ...) end
   torch[name] = function(...) return host(name, false, ...) end
end
for _, name in ipairs(host('piecewise')) do
   shared[name], torch[name] = core.watched(name, shared[name]), core.watched(name, torch[name])
end
for name in ('newTensor newStorage cast get put values copies recast flatten times'):gmatch('%S+') do
   shared[name], torch[name] = nil, nil
end

local function kind_of(name) return name:match('^torch%.(%a+)Tensor$') or error('unknown type ' .. name, 0) end
function torch.isTensor(value) return (torch.typename(value) or ''):find('^torch%.%a+Tensor$') ~= nil end
function torch.isStorage(value) return (torch.typename(value) or ''):find('^torch%.%a+Storage$') ~= nil end

function shared:type(name)
   if not name then return torch.typename(self) end
   return host('cast', true, self, kind_of(name == 'torch.Tensor' and torch.getdefaulttensortype() or name))
end
function shared:typeAs(other) return self:type(other:type()) end
torch.typeAs = shared.typeAs
function shared:cdata() return self end
function shared:data() core.refuse('it asks for a raw pointer, which needs ffi') end
function shared:getDevice() return 1 end
function shared:map2(a, b, action)
   local values, others, thirds = host('values', true, self), a and host('values', true, a), b and host('values', true, b)
   if (others and #others ~= #values) or (thirds and #thirds ~= #values) then error('inconsistent tensor size', 0) end
   for i = 1, #values do values[i] = action(values[i], others and others[i], thirds and thirds[i]) or values[i] end
   return #values > 0 and self:copy(values) or self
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

local function declare(kind, family, methods)
   local name = 'torch.' .. kind .. family
   local meta = core.userdata_class(name)
   for key, value in pairs(methods) do meta[key] = value end
   function meta.__index(self, key)
      if type(key) == 'string' and meta[key] == nil and family == 'Tensor' then core.load_tensor_method(key) end
      if type(key) == 'string' then return meta[key] end
      return host('get', true, self, key)
   end
   function meta.__newindex(self, key, value) host('put', true, self, key, value) end
   function meta.__tostring() return name end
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
      data = shared.data, __len = operators.__len, __eq = same_storage,
   })
end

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

torch.save, torch.setnumthreads, torch.setheaptracking, torch.setRNGState = nothing, nothing, nothing, nothing
function torch.getnumthreads() return 1 end
function torch.seed() return 0 end
torch.initialSeed, torch.tic, torch.toc = torch.seed, torch.seed, torch.seed
function torch.load(name) return host('load', core.find(name) or name) end
function torch.include(_, name) return include(name) end

-- A file in memory holds copies of objects, which is all that scripts used one for.
local MemoryFile = core.stock_class('torch.MemoryFile')
function MemoryFile:__init(content) self.objects, self.at = type(content) == 'table' and content or {}, 1 end
function MemoryFile:writeObject(object) table.insert(self.objects, {core.deep_copy(object)}) end
function MemoryFile:readObject()
   self.at = self.at + 1
   return core.deep_copy(self.objects[self.at - 1][1])
end
function MemoryFile:seek() self.at = 1; return self end
function MemoryFile:storage() return self.objects end
for name in ('binary ascii close referenced quiet'):gmatch('%S+') do
   MemoryFile[name] = function(self) return self end
end
function torch.serialize(object) return {core.deep_copy(object)} end
function torch.deserialize(copy) return core.deep_copy(copy[1]) end
function torch.DiskFile(name, mode)
   if mode and mode:find('w') then return core.sink() end
   error(('cannot read %s with a torch.DiskFile in the sandbox'):format(name), 0)
end

local Timer = core.stock_class('torch.Timer')
Timer.reset, Timer.resume, Timer.stop = MemoryFile.close, MemoryFile.close, MemoryFile.close
function Timer:time() return {real = 0, user = 0, sys = 0} end

cutorch = core.partly('cutorch', {
   setDevice = nothing, synchronize = nothing, synchronizeAll = nothing, manualSeed = nothing,
   manualSeedAll = nothing, setHeapTracking = nothing, setKernelPeerToPeerAccess = nothing,
   getDevice = function() return 1 end, getDeviceCount = function() return 1 end,
   getMemoryUsage = function() return 2 ^ 33, 2 ^ 33 end, hasHalf = false,
   withDevice = function(_, action) return action() end,
})
core.libraries[cutorch] = true
core.served.torch, core.served.cutorch = torch, cutorch

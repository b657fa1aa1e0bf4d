-- cudnn, dpnn, nninit and a few others, beyond the rows in layers.lua and weighted.lua.
local core = ...
local row = core.row
local function itself(self) return self end

cudnn.version = 5005 -- scripts leave out biases from 4000 on, as the released models do
for name in ('Tanh Sigmoid'):gmatch('%S+') do row('cudnn.' .. name, 'inplace=false') end
row('cudnn.ReLU', 'inplace=false')
row('cudnn.ClippedReLU', 'ceiling inplace=false')
row([[cudnn.SoftMax cudnn.LogSoftMax cudnn.SpatialSoftMax cudnn.SpatialLogSoftMax
   cudnn.VolumetricSoftMax cudnn.VolumetricLogSoftMax]], '')
for name in ('SpatialConvolution SpatialFullConvolution VolumetricConvolution TemporalConvolution'):gmatch('%S+') do
   for method in ('fastest setMode resetMode'):gmatch('%S+') do cudnn[name][method] = itself end
end

local CONVERTED = [[BatchNormalization SpatialBatchNormalization VolumetricBatchNormalization ReLU
   Tanh Sigmoid SoftMax LogSoftMax SpatialConvolution SpatialFullConvolution SpatialCrossMapLRN
   SpatialMaxPooling SpatialAveragePooling VolumetricConvolution VolumetricFullConvolution
   VolumetricMaxPooling VolumetricAveragePooling]]
function cudnn.convert(net, to, is_left_out)
   local from, prefix = to == nn and 'cudnn.' or 'nn.', to == nn and 'nn.' or 'cudnn.'
   local twins = {}
   for name in CONVERTED:gmatch('%S+') do twins[from .. name] = prefix .. name end
   net:apply(function(module)
      local twin = twins[torch.typename(module)]
      if twin and not (is_left_out and is_left_out(module)) then
         torch.setmetatable(module, twin)
         if twin == 'nn.ReLU' then module.threshold, module.val = 0, 0 end
      end
   end)
   return net
end

-- Branches of a 1 x 1 reduction and a convolution, then a pooling branch, then a bare reduction.
local Inception = core.stock_class('nn.Inception', 'nn.Decorator')
function Inception:__init(config)
   local kernels, strides = config.kernelSize or {5, 3}, config.kernelStride or {1, 1}
   local branches = nn.DepthConcat(2)
   local function convolve(branch, from, to, size, stride, padding)
      branch:add(nn.SpatialConvolution(from, to, size, size, stride, stride, padding))
      if config.batchNorm then branch:add(nn.SpatialBatchNormalization(to)) end
      return branch:add(config.transfer and config.transfer:clone() or nn.ReLU())
   end
   for i = 1, #kernels + 2 do
      local branch, reduced = nn.Sequential(), config.reduceSize[i]
      if i == #kernels + 1 then
         local size, stride = config.poolSize or 3, config.poolStride or 1
         branch:add(config.pool or nn.SpatialMaxPooling(size, size, stride, stride))
      end
      if reduced then convolve(branch, config.inputSize, reduced, 1, (config.reduceStride or {})[i]) end
      if kernels[i] then
         local padding = config.padding == false and 0 or math.floor(kernels[i] / 2)
         convolve(branch, reduced, config.outputSize[i], kernels[i], strides[i], padding)
      end
      if branch:size() > 0 then branches:add(branch) end
   end
   nn.Decorator.__init(self, branches)
end

local nninit = {}
local function fans(module)
   local name, weight = torch.typename(module), module.weight
   if name:find('Temporal') or weight:dim() == 2 and not module.kH then return weight:size(2), weight:size(1) end
   local area = module.kW * module.kH * (module.kT or 1)
   return module.nInputPlane * area, module.nOutputPlane * area
end
local function gain(options)
   local given = options.gain or 1
   local name, leak = type(given) == 'table' and given[1] or given, type(given) == 'table' and given.leakiness
   return tonumber(name) or ({linear = 1, sigmoid = 1, tanh = 5 / 3, relu = math.sqrt(2)})[name]
      or math.sqrt(2 / (1 + leak ^ 2))
end
for name, method in pairs{constant = 'fill', addConstant = 'add', mulConstant = 'mul', normal = 'normal', uniform = 'uniform', copy = 'copy'} do
   nninit[name] = function(module, x, ...) x[method](x, ...); return module end
end
for name, method in pairs{addNormal = 'normal', addUniform = 'uniform'} do
   nninit[name] = function(module, x, ...) x:add(x[method](x:clone(), ...)); return module end
end
for name, usual in pairs{xavier = 'uniform', kaiming = 'normal'} do
   nninit[name] = function(module, x, options)
      options = options or {}
      local from, to = fans(module)
      local deviation = gain(options) * math.sqrt(name == 'xavier' and 2 / (from + to) or 1 / from)
      local bound = deviation * math.sqrt(3)
      if (options.dist or usual) == 'uniform' then x:uniform(-bound, bound) else x:normal(0, deviation) end
      return module
   end
end
function nninit.orthogonal(module, x, options)
   local left, _, right = torch.svd(torch.randn(x:size(1), x[1]:nElement()))
   x:copy(x:size(1) >= x[1]:nElement() and left or right:t()):mul(gain(options or {}))
   return module
end
function nn.Module:init(accessor, initialise, ...)
   local x = type(accessor) == 'function' and accessor(self)
      or type(accessor) == 'table' and self[accessor[1]][accessor[2]] or self[accessor]
   initialise(self, x, ...)
   return self
end

-- A script has finished its model when it starts to optimise.
local optimisers = {}
for name in ('sgd adam adagrad adadelta adamax rmsprop rprop nag lbfgs cg asgd cmaes'):gmatch('%S+') do
   optimisers[name] = function() (core.is_script and not core.is_tolerant and core.start_training or core.refuse)('it calls optim.' .. name) end
end

local Trainer = core.stock_class('nn.StochasticGradient')
function Trainer.train() (core.is_script and not core.is_tolerant and core.start_training or core.refuse)('it trains') end

-- Scripts made their normalisation kernels with this.
local image = {}
function image.gaussian1D(size, sigma, amplitude, normalize, mean)
   if type(size) == 'table' then
      size, sigma, amplitude, normalize, mean = size.size, size.sigma, size.amplitude, size.normalize, size.mean
   end
   size = size or 3
   local bell = torch.range(1, size):csub((mean or 0.5) * size + 0.5):div((sigma or 0.25) * size):pow(2):div(-2):exp()
   return normalize and bell:div(bell:sum()) or bell:mul(amplitude or 1)
end

local function global(name, members)
   core.libraries[members] = true
   return function() rawset(_G, name, members); return members end
end
for name in ('dpnn nnx cunnx rnn stn fbnn fbcunn'):gmatch('%S+') do core.served[name] = nn end
core.served.cudnn, core.served.nninit = cudnn, core.partly('nninit', nninit)
core.served.optim = global('optim', core.partly('optim', optimisers))
core.served.image = global('image', core.partly('image', image))

-- The constructors of nn. A row names the arguments, each as the field that keeps it, with its
-- default: a literal or an earlier field. The passes come from the shims.
local core = ...
local LITERALS = {['true'] = true, ['false'] = false}

local function row(names, arguments, finish, parent)
   local class
   for name in names:gmatch('%S+') do
      name = name:find('.', 1, true) and name or 'nn.' .. name
      local base = parent or (name:find('Criterion$') and 'nn.Criterion' or 'nn.Module')
      class = core.serve(core.stock_class(name, base), name)
      function class:__init(...)
         core.classes[core.root_of(base)].methods.__init(self)
         local i = 0
         for field, default in arguments:gmatch('([%w_]+)=?(%S*)') do
            i = i + 1
            local value = select(i, ...)
            if value == nil or (value == false and LITERALS[default] == nil) then
               value = LITERALS[default]
               if value == nil then value = tonumber(default) or default:match("^'(.*)'$") or rawget(self, default) end
            end
            if field ~= '_' then self[field] = value end
         end
         if finish then finish(self, ...) end
      end
   end
   return class
end
function core.root_of(name)
   local roots = {['nn.Module'] = true, ['nn.Container'] = true, ['nn.Criterion'] = true}
   while not roots[name] do name = core.classes[name].parent.name end
   return name
end
core.row = row

local function parameter(self, name, ...)
   self[name] = torch.Tensor(...)
   self['grad' .. name:sub(1, 1):upper() .. name:sub(2)] = self[name]:clone():zero()
end
core.parameter = parameter
local function sizes_of(...)
   return torch.isStorage(...) and torch.LongStorage((...):totable()) or torch.LongStorage{...}
end
local function product(sizes)
   local total = 1
   for _, size in ipairs(sizes:totable()) do total = total * math.abs(size) end
   return total
end
local function chained(field, fixed)
   return function(self, value)
      if fixed ~= nil then value = fixed end
      self[field] = value
      return self
   end
end
local function no_bias(self)
   self.bias, self.gradBias = nil, nil
   return self
end

-- A class with a weight and a bias. `shapes` gives the sizes of both, and `fan_in` the number of
-- inputs that set the range of their first values.
local function weighted(names, arguments, shapes, fan_in, parent)
   for name in names:gmatch('%S+') do
      local class = row(name, arguments, function(self, ...)
         local weight, bias = shapes(self, ...)
         if weight then parameter(self, 'weight', unpack(weight)) end
         if bias then parameter(self, 'bias', unpack(bias)) end
         self:reset()
      end, parent)
      class.noBias = no_bias
      function class:reset(deviation)
         local bound = deviation and deviation * math.sqrt(3) or 1 / math.sqrt(fan_in(self))
         if self.weight then self.weight:uniform(-bound, bound) end
         if self.bias then self.bias:uniform(-bound, bound) end
         return self
      end
   end
end
core.weighted = weighted
local function columns(self) return self.weight:size(2) end
local function area(self) return self.kW * self.kH * (self.kT or 1) end
local function window(self) return area(self) * self.nInputPlane end
local function filters(self)
   return {self.nOutputPlane, self.nInputPlane / (self.groups or 1), self.kH, self.kW}, {self.nOutputPlane}
end
local function transposed(self)
   return {self.nInputPlane, self.nOutputPlane / (self.groups or 1), self.kH, self.kW}, {self.nOutputPlane}
end
local function cubes(self)
   return {self.nOutputPlane, self.nInputPlane, self.kT, self.kH, self.kW}, {self.nOutputPlane}
end

weighted('Linear', '', function(_, from, to, bias) return {to, from}, bias ~= false and {to} end, columns)
weighted('LinearNoBias', '', function(_, from, to) return {to, from} end, columns, 'nn.Linear')
weighted('SparseLinear', '', function(_, from, to) return {to, from}, {to} end, columns)
weighted('Bilinear', '', function(_, a, b, to, bias) return {to, a, b}, bias ~= false and {to} end, columns)
weighted('Cosine', '', function(_, from, to) return {to, from} end, function(self) return self.weight:size(1) end)
weighted('Euclidean', '', function(_, from, to) return {from, to} end, function(self) return self.weight:size(1) end)
weighted('Mul', '', function() return {1} end, function() return 1 end)
weighted('CMul', '', function(self, ...)
   self.size = sizes_of(...)
   return self.size:totable()
end, function(self) return self.weight:nElement() end)
weighted('CAdd', '', function(_, ...) return nil, sizes_of(...):totable() end, function(self) return self.bias:nElement() end)
weighted('Add', '_ scalar', function(self, size)
   return nil, self.scalar and {1} or sizes_of(size):totable()
end, function(self) return self.bias:size(1) end)

local PLANES = 'nInputPlane nOutputPlane '
local WINDOW = PLANES .. 'kW kH dW=1 dH=1 padW=0 '
local CUBE = PLANES .. 'kT kW kH dT=1 dW=1 dH=1 padT=0 '
weighted('SpatialConvolution', WINDOW .. 'padH=padW', filters, window)
weighted('SpatialConvolutionMM', WINDOW .. 'padH=padW', function(self)
   return {self.nOutputPlane, window(self)}, {self.nOutputPlane}
end, window)
weighted('SpatialDilatedConvolution', WINDOW .. 'padH=padW dilationW=1 dilationH=1', filters, window, 'nn.SpatialConvolution')
weighted('SpatialFullConvolution', WINDOW .. 'padH=0 adjW=0 adjH=0', transposed, window)
weighted('cudnn.SpatialConvolution', WINDOW .. 'padH=0 groups=1', filters, window, 'nn.SpatialConvolution')
weighted('cudnn.SpatialDilatedConvolution', WINDOW .. 'padH=0 dilationW=1 dilationH=1 groups=1', filters, window, 'cudnn.SpatialConvolution')
weighted('cudnn.SpatialFullConvolution', WINDOW .. 'padH=0 adjW=0 adjH=0 groups=1', transposed, window, 'nn.SpatialFullConvolution')
weighted('VolumetricConvolution', CUBE .. 'padW=padT padH=padW', cubes, window)
weighted('cudnn.VolumetricConvolution', CUBE .. 'padW=padT padH=padW', cubes, window, 'nn.VolumetricConvolution')
weighted('VolumetricDilatedConvolution', CUBE .. 'padW=padT padH=padW dilationT=1 dilationW=1 dilationH=1', cubes, window, 'nn.VolumetricConvolution')
weighted('VolumetricFullConvolution cudnn.VolumetricFullConvolution', CUBE .. 'padW=0 padH=0 adjT=0 adjW=0 adjH=0', function(self)
   return {self.nInputPlane, self.nOutputPlane, self.kT, self.kH, self.kW}, {self.nOutputPlane}
end, window)
weighted('SpatialDepthWiseConvolution', WINDOW .. 'padH=padW', function(self)
   return (filters(self)), {self.nOutputPlane, self.nInputPlane}
end, window)
weighted('SpatialConvolutionLocal', PLANES .. 'iW iH kW kH dW=1 dH=1 padW=0 padH=padW', function(self)
   self.oW = math.floor((self.iW + 2 * self.padW - self.kW) / self.dW) + 1
   self.oH = math.floor((self.iH + 2 * self.padH - self.kH) / self.dH) + 1
   return {self.oH, self.oW, self.nOutputPlane, self.nInputPlane, self.kH, self.kW}, {self.nOutputPlane, self.oH, self.oW}
end, window)
weighted('SpatialSubSampling', 'nInputPlane kW kH dW=1 dH=1', function(self)
   return {self.nInputPlane}, {self.nInputPlane}
end, area)
local function frames(self) return {self.outputFrameSize, self.inputFrameSize * self.kW}, {self.outputFrameSize} end
weighted('TemporalConvolution', 'inputFrameSize outputFrameSize kW dW=1', frames, columns)
weighted('cudnn.TemporalConvolution', 'inputFrameSize outputFrameSize kW dW=1 padH=0', frames, columns, 'nn.TemporalConvolution')
weighted('TemporalSubSampling', 'inputFrameSize kW dW=1', function(self)
   return {self.inputFrameSize}, {self.inputFrameSize}
end, function(self) return self.kW end)
weighted('TemporalRowConvolution', 'inputFrameSize kW dW=1 featFirst=false', function(self)
   self.padW = 0
   return {self.inputFrameSize, 1, self.kW}, {self.inputFrameSize}
end, function(self) return self.kW * self.inputFrameSize end)

for name in ('SpatialConvolutionMap SpatialFullConvolutionMap'):gmatch('%S+') do
   weighted(name, 'connTable kW kH dW=1 dH=1', function(self)
      self.nInputPlane, self.nOutputPlane = self.connTable:select(2, 1):max(), self.connTable:select(2, 2):max()
      return {self.connTable:size(1), self.kH, self.kW}, {self.nOutputPlane}
   end)
   nn[name].reset = function(self, deviation)
      local targets = self.connTable:select(2, 2)
      local function drawn(plane, count)
         local bound = deviation and deviation * math.sqrt(3) or 1 / math.sqrt(area(self) * targets:eq(plane):sum())
         return torch.Tensor(count):uniform(-bound, bound)
      end
      for i = 1, targets:size(1) do self.weight[i]:copy(drawn(targets[i], area(self))) end
      for plane = 1, self.nOutputPlane do self.bias[plane] = drawn(plane, 1)[1] end
   end
end
local function connections(outputs, sources_of)
   local rows = {}
   for output = 1, outputs do
      for _, source in ipairs(sources_of(output)) do rows[#rows + 1] = {source, output} end
   end
   return torch.Tensor(rows)
end
nn.tables = {
   full = function(inputs, outputs) return connections(outputs, function() return torch.range(1, inputs):totable() end) end,
   oneToOne = function(count) return connections(count, function(output) return {output} end) end,
}
-- Outputs take their inputs from a shuffled deck, which is shuffled anew as soon as it runs low.
function nn.tables.random(inputs, outputs, each)
   local deck, dealt = torch.randperm(inputs):totable(), 0
   return connections(outputs, function()
      local hand = {unpack(deck, dealt + 1, dealt + each)}
      dealt = dealt + each
      if dealt + each > inputs then deck, dealt = torch.randperm(inputs):totable(), 0 end
      return hand
   end)
end

for prefix, rank in pairs{[''] = 2, Spatial = 4, Volumetric = 5} do
   for _, package in ipairs{'nn.', 'cudnn.'} do
      local class = row(package .. prefix .. 'BatchNormalization', '_ eps=1e-5 momentum=0.1 affine=true', function(self, size)
         self.train, self.running_mean, self.running_var = true, torch.zeros(size), torch.ones(size)
         if self.affine then parameter(self, 'weight', size); parameter(self, 'bias', size) end
         self:reset()
      end)
      class.nDim = rank
      function class:reset()
         if self.weight then self.weight:uniform() end
         if self.bias then self.bias:zero() end
         self.running_mean:zero()
         self.running_var:fill(1)
      end
   end
end
for name in ('Spatial Volumetric'):gmatch('%S+') do
   core.classes['nn.' .. name .. 'BatchNormalization'].parent = core.classes['nn.BatchNormalization']
   core.classes['cudnn.' .. name .. 'BatchNormalization'].parent = core.classes['cudnn.BatchNormalization']
end

local LookupTable = row('LookupTable', '_ _ paddingValue=0 maxNorm normType', function(self, rows, width)
   parameter(self, 'weight', rows, width)
   self:reset()
end)
function LookupTable:reset(deviation) self.weight:normal(0, deviation or 1) end
LookupTable.setPadding, LookupTable.setMaxNorm, LookupTable.setNormType = chained('paddingValue'), chained('maxNorm'), chained('normType')
LookupTable.scaleGradByFreq = chained('shouldScaleGradByFreq', true)
row('PReLU', 'nOutputPlane=0', function(self)
   parameter(self, 'weight', math.max(self.nOutputPlane, 1))
   self.weight:fill(0.25)
end)

row([[Abs Exp Log LogSigmoid LogSoftMax Sigmoid SoftMax SoftMin SoftSign Square Tanh TanhShrink
   SpatialSoftMax SpatialLogSoftMax Contiguous CDivTable CMulTable CSubTable CMaxTable CMinTable
   CAddTensorTable CosineDistance DotProduct FlattenTable MaskedSelect ZipTable ZipTableOneToMany
   ReverseTable ZeroGrad MultiSoftMax Minus BilinearSamplerBHWD DistanceRatioCriterion]], '')
for names, arguments in pairs{
   ['Threshold'] = 'threshold=1e-6 val=0 inplace=false', HardTanh = 'min_val=-1 max_val=1 inplace=false',
   Clamp = 'min_val max_val inplace=false', ReLU6 = 'inplace=false', ELU = 'alpha=1 inplace=false',
   LeakyReLU = 'negval=0.01 inplace=false', RReLU = 'lower=0.125 upper=0.33333333333333331 inplace=false train=true',
   SoftPlus = 'beta=1 threshold=20', ['HardShrink SoftShrink'] = 'lambda=0.5', Power = 'pow', Sqrt = 'eps=0',
   ['AddConstant MulConstant'] = 'constant_scalar inplace=false', CAddTable = 'inplace', GatedLinearUnit = 'dim',
   CReLU = 'nInputDims inplace=false', GradientReversal = 'lambda=1', Normalize = 'p eps=1e-10',
   L1Penalty = 'l1weight sizeAverage=false provideOutput=true', PairwiseDistance = 'norm',
   MM = 'transA=false transB=false', MV = 'trans=false', MixtureTable = 'dim', Index = 'dimension',
   ['SpatialDropout VolumetricDropout'] = 'p=0.5 stochastic_inference=false train=true', TotalDropout = 'p=0.5 train=true',
   ['Max Min'] = 'dimension=1 nInputDims', Sum = 'dimension=1 nInputDims sizeAverage=false squeeze=true',
   Mean = 'dimension=1 nInputDims sizeAverage=true squeeze=true', ['JoinTable SplitTable'] = 'dimension nInputDims',
   SelectTable = 'index', NarrowTable = 'offset length=1', Narrow = 'dimension index length=1',
   Select = 'dimension index', Replicate = 'nfeatures dim=1 ndim', Squeeze = 'dim numInputDims',
   Unsqueeze = 'pos numInputDims', Padding = 'dim pad nInputDim value=0 index=1', OneHot = 'outputSize',
   ['SpatialZeroPadding SpatialReflectionPadding SpatialReplicationPadding'] = 'pad_l pad_r=pad_l pad_t=pad_l pad_b=pad_l',
   VolumetricReplicationPadding = 'pleft pright=pleft ptop=pleft pbottom=pleft pfront=pleft pback=pleft',
   SpatialUpSamplingNearest = 'scale_factor', PixelShuffle = 'upscaleFactor', TemporalMaxPooling = 'kW dW=kW',
   ['SpatialAdaptiveMaxPooling SpatialAdaptiveAveragePooling'] = 'W H', ['SpatialMaxUnpooling VolumetricMaxUnpooling'] = 'pooling',
   SpatialCrossMapLRN = 'size alpha=0.0001 beta=0.75 k=1', ['cudnn.SpatialCrossMapLRN'] = 'size=5 alpha=1e-4 beta=0.75 k=1',
   TemporalDynamicKMaxPooling = 'minK factor=0', FeatureLPPooling = 'width stride power batch_mode',
   Collapse = 'nInputDim', Clip = 'minval maxval', WhiteNoise = 'mean=0 std=0.1', ArgMax = 'dim=1 nInputDim=9999 asLong=true',
   Convert = "inputShape='b*' outputShape=inputShape", AffineGridGeneratorBHWD = 'height width',
   AffineTransformMatrixGenerator = 'useRotation useScale useTranslation', SpatialUniformCrop = 'oheight owidth=oheight scale',
   SpatialUpSampling = 'dW dH yDim=2 xDim=3', SpatialDownSampling = 'rW rH',
   ['MSECriterion AbsCriterion SmoothL1Criterion'] = 'sizeAverage=true',
   ['DistKLDivCriterion SoftMarginCriterion MultiLabelMarginCriterion'] = 'sizeAverage=true',
   ['BCECriterion SpatialClassNLLCriterion MultiLabelSoftMarginCriterion'] = 'weights sizeAverage=true',
   ClassNLLCriterion = 'weights sizeAverage=true ignoreIndex=-100', L1HingeEmbeddingCriterion = 'margin=1',
   ['MarginCriterion HingeEmbeddingCriterion MarginRankingCriterion'] = 'margin=1 sizeAverage=true',
   CosineEmbeddingCriterion = 'margin=0 sizeAverage=true', MultiMarginCriterion = 'p=1 weights margin=1 sizeAverage=true',
   WeightedMSECriterion = 'weight sizeAverage=true', ModuleCriterion = 'criterion inputModule targetModule',
} do
   row(names, arguments)
end
row('L1Cost', '', nil, 'nn.Criterion')
row('CriterionTable', 'criterion')
row('ReLU', '_', function(self, inplace) self.threshold, self.val, self.inplace = 0, 0, inplace or false end, 'nn.Threshold')
row('CrossEntropyCriterion cudnn.SpatialCrossEntropyCriterion', '', function(self, weights, average)
   self.nll = nn.ClassNLLCriterion(weights, average)
   self.sizeAverage, self.oldSizeAverage = self.nll.sizeAverage, self.nll.sizeAverage
end)
row('Dropout', 'p=0.5 _ inplace=false stochastic_inference=false', function(self, _, v1)
   self.train, self.v2 = true, not v1
end).setp = chained('p')
row('Constant', 'value nInputDim', function(self, value)
   if type(value) == 'number' then self.value = torch.Tensor{value} end
end)
row('Transpose', '', function(self, ...) self.permutations = {...} end).setNumInputDims = chained('numInputDims')
nn.Squeeze.setNumInputDims, nn.Unsqueeze.setNumInputDims = chained('numInputDims'), chained('numInputDims')

local View = row('View', '', function(self, ...) self:resetSize(...) end)
View.setNumInputDims = chained('numInputDims')
function View:resetSize(...)
   self.size = sizes_of(...)
   self.numElements = product(self.size)
   return self
end
row('Reshape', '', function(self, ...)
   local sizes = {...}
   if type(sizes[#sizes]) == 'boolean' then self.batchMode = table.remove(sizes) end
   self.size = sizes_of(unpack(sizes))
   self.nelement = product(self.size)
end)
row('Copy', 'intype outtype', function(self, from, to, _, stays)
   self.dontCast = stays
   self.gradInput, self.output = torch.Tensor():type(from or 'torch.Tensor'), torch.Tensor():type(to or 'torch.Tensor')
end).type = function(self, name, ...)
   return name and self.dontCast and self or nn.Module.type(self, name, ...)
end

local function from_options(names)
   return function(self, options, ...)
      for i, name in ipairs(names) do
         if type(options) == 'table' then self[name] = options[name] else self[name] = select(i, options, ...) end
      end
   end
end
row('SpatialUpSamplingBilinear', '', from_options{'scale_factor', 'owidth', 'oheight'})
row('SpatialReSampling', '', from_options{'rwidth', 'rheight', 'owidth', 'oheight'})
row('SpatialReSamplingEx', '', function(self, ...)
   from_options{'rwidth', 'rheight', 'owidth', 'oheight', 'mode', 'yDim', 'xDim'}(self, ...)
   self.mode, self.yDim, self.xDim = self.mode or 'simple', self.yDim or 2, self.xDim or 3
end)
row('SpatialPadding', 'pad_l=0 pad_r=pad_l pad_t=pad_l pad_b=pad_l y_dim=2 x_dim=3 val=0')

local function pooling(names, arguments, finish)
   for name in names:gmatch('%S+') do
      local class = row(name, arguments .. ' ceil_mode=false', finish)
      class.ceil, class.floor = chained('ceil_mode', true), chained('ceil_mode', false)
      class.setCountIncludePad, class.setCountExcludePad = chained('count_include_pad', true), chained('count_include_pad', false)
   end
end
local function averaging(self) self.count_include_pad, self.divide = true, true end
pooling('SpatialMaxPooling cudnn.SpatialMaxPooling', 'kW kH dW=kW dH=kH padW=0 padH=0')
pooling('SpatialDilatedMaxPooling', 'kW kH dW=kW dH=kH padW=0 padH=0 dilationW=1 dilationH=1')
pooling('SpatialAveragePooling', 'kW kH dW=1 dH=1 padW=0 padH=0', averaging)
pooling('cudnn.SpatialAveragePooling', 'kW kH dW=kW dH=kH padW=0 padH=0', averaging)
pooling('VolumetricMaxPooling cudnn.VolumetricMaxPooling', 'kT kW kH dT=kT dW=kW dH=kH padT=0 padW=0 padH=0')
pooling('VolumetricAveragePooling cudnn.VolumetricAveragePooling', 'kT kW kH dT=kT dW=kW dH=kH padT=0 padW=0 padH=0')

-- Stock layers that are made of others.
row('DepthConcat', 'dimension', nil, 'nn.Concat')
row('Parallel', 'inputDimension outputDimension', nil, 'nn.Container')
row('SpatialLPPooling', '_ _ kW kH dW=kW dH=kH', function(self, _, p, kW, kH)
   self:add(p == 2 and nn.Square() or nn.Power(p)):add(nn.SpatialAveragePooling(kW, kH, self.dW, self.dH))
   self:add(nn.MulConstant(kW * kH)):add(p == 2 and nn.Sqrt() or nn.Power(1 / p))
end, 'nn.Sequential')
row('Maxout', '', function(self, from, to, pieces, before)
   self:add(nn.Linear(from, to * pieces)):add(nn.View(pieces, to):setNumInputDims(1))
   if before then self:add(before) end
   self:add(nn.Max(1, 2))
end, 'nn.Sequential')

-- The local mean under a kernel, summed over the planes. A vector stands for its outer product.
local function estimator(self)
   local kernel = self.kernel:dim() == 1 and torch.ger(self.kernel, self.kernel) or self.kernel:clone()
   local filter = nn.SpatialConvolution(self.nInputPlane, 1, kernel:size(2), kernel:size(1))
   filter.weight:copy(kernel:div(kernel:sum() * self.nInputPlane):repeatTensor(self.nInputPlane, 1))
   filter.bias:zero()
   return nn.Sequential():add(filter)
end
row('SpatialSubtractiveNormalization', 'nInputPlane=1 kernel', function(self)
   self.kernel = self.kernel or torch.ones(9, 9)
   self.meanestimator = estimator(self)
end)
row('SpatialDivisiveNormalization', 'nInputPlane=1 kernel threshold=1e-4 thresval=threshold', function(self)
   self.kernel = self.kernel or torch.ones(9, 9)
   self.meanestimator, self.stdestimator = estimator(self), estimator(self)
   self.thresholder = nn.Threshold(self.threshold, self.thresval)
end)
row('SpatialContrastiveNormalization', '', function(self, planes, kernel, ...)
   self.normalizer = nn.Sequential():add(nn.SpatialSubtractiveNormalization(planes, kernel))
      :add(nn.SpatialDivisiveNormalization(planes, kernel, ...))
end)

local WeightNorm = row('WeightNorm', '_ outputDim=1', function(self, module)
   local weight = module.weight:transpose(1, self.outputDim)
   self.modules[1], self.viewOut, self.eps = module, weight:size(), 1e-16
   parameter(self, 'v', weight:size(1), weight[1]:nElement())
   parameter(self, 'g', weight:size(1), 1)
   self.g:copy(self.v:normal(0, math.sqrt(2 / self.v:size(2))):norm(2, 2))
   if module.bias then module.bias:zero() end
end, 'nn.Container')
function WeightNorm:parameters()
   local inner = self.modules[1]
   return {self.v, self.g, inner.bias}, {self.gradV, self.gradG, inner.gradBias}
end

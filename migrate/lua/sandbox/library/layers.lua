-- The constructors of the layers that have no weights. rows.lua explains the notation.
local core = ...
local row, sizes_of, setter = core.row, core.sizes_of, core.setter

row([[Abs Exp Log LogSigmoid LogSoftMax Sigmoid SoftMax SoftMin SoftSign Square Tanh TanhShrink
   SpatialSoftMax SpatialLogSoftMax Contiguous CDivTable CMulTable CSubTable CMaxTable CMinTable
   CAddTensorTable CosineDistance DotProduct MaskedSelect ZipTable ZipTableOneToMany
   ReverseTable ZeroGrad MultiSoftMax Minus BilinearSamplerBHWD]], '')
for names, arguments in pairs{
   ['Threshold'] = 'threshold=1e-6 val=0 inplace=false', HardTanh = 'min_val=-1 max_val=1 inplace=false',
   ReLU6 = 'inplace=false', ELU = 'alpha=1 inplace=false',
   RReLU = 'lower=0.125 upper=0.33333333333333331 inplace=false; train=true', PrintSize = "prefix='PrintSize'",
   SoftPlus = 'beta=1; threshold=20', ['HardShrink SoftShrink'] = 'lambda=0.5', Power = 'pow', Sqrt = 'eps=0',
   ['AddConstant MulConstant'] = 'constant_scalar inplace=false', CAddTable = 'inplace', GatedLinearUnit = 'dim',
   GradientReversal = 'lambda=1', Normalize = 'p eps=1e-10',
   L1Penalty = 'l1weight sizeAverage=false provideOutput=true', PairwiseDistance = 'norm=2',
   MM = 'transA=false transB=false', MV = 'trans=false', MixtureTable = 'dim; batchSize=0 backwardSetup=false', Index = 'dimension',
   ['SpatialDropout VolumetricDropout'] = 'p=0.5 stochastic_inference=false; train=true', TotalDropout = 'p=0.5; train=true',
   ['Max Min'] = 'dimension=1 nInputDims', Sum = 'dimension=1 nInputDims sizeAverage=false squeeze=true',
   ['JoinTable SplitTable'] = 'dimension nInputDims',
   SelectTable = 'index', NarrowTable = 'offset length=1', Narrow = 'dimension index length=1',
   Select = 'dimension index', Replicate = 'nfeatures dim=1 ndim', Squeeze = 'dim numInputDims',
   Unsqueeze = 'pos numInputDims', Padding = 'dim pad nInputDim value=0 index=1', OneHot = 'outputSize',
   ['SpatialZeroPadding SpatialReflectionPadding SpatialReplicationPadding'] = 'pad_l pad_r=pad_l pad_t=pad_l pad_b=pad_l',
   VolumetricReplicationPadding = 'pleft pright=pleft ptop=pleft pbottom=pleft pfront=pleft pback=pleft',
   SpatialUpSamplingNearest = 'scale_factor', TemporalMaxPooling = 'kW dW=kW',
   ['SpatialAdaptiveMaxPooling SpatialAdaptiveAveragePooling'] = 'W H', ['SpatialMaxUnpooling VolumetricMaxUnpooling'] = 'pooling',
   SpatialCrossMapLRN = 'size alpha=0.0001 beta=0.75 k=1', ['cudnn.SpatialCrossMapLRN'] = 'size=5 alpha=1e-4 beta=0.75 k=1',
   TemporalDynamicKMaxPooling = 'minK factor=0', FeatureLPPooling = 'width stride power batch_mode',
   Collapse = 'nInputDim', Clip = 'minval maxval', WhiteNoise = 'mean=0 std=0.1', ArgMax = 'dim=1 nInputDim=9999 asLong=true',
   AffineGridGeneratorBHWD = 'height width',
   AffineTransformMatrixGenerator = 'useRotation useScale useTranslation', SpatialUniformCrop = 'oheight owidth=oheight scale=nil',
   SpatialUpSampling = 'dW dH yDim=2 xDim=3', SpatialDownSampling = 'rW rH',
} do
   row(names, arguments)
end
row('Clamp', 'min_val=-1 max_val=1; inplace=false', nil, 'nn.HardTanh')
row('Mean', 'dimension=1 nInputDims; sizeAverage=true squeeze=true', nil, 'nn.Sum')
row('PixelShuffle', 'upscaleFactor', function(self, factor) self.upscaleFactorSquared = factor ^ 2 end)
-- A lone flag is no slope, and does nothing.
row('LeakyReLU', 'negval=0.01 inplace=false', function(self)
   if self.negval == true then self.negval = 0.01 end
   if self.negval < 0 then self.inplace = false end
end)
row('ReLU', '_', function(self, inplace) self.threshold, self.val, self.inplace = 0, 0, inplace or false end, 'nn.Threshold')
row('Dropout', 'p=0.5 _ inplace stochastic_inference=false; train=true', function(self, _, v1, _, lazy, mono)
   self.v2 = not v1
   -- The rnn package gave the later arguments other meanings.
   if package.loaded.rnn then self.stochastic_inference, self.lazy, self.mono = nil, lazy or false, mono or false end
end)
nn.Dropout.setp, nn.SpatialDropout.setp, nn.VolumetricDropout.setp = setter('p'), setter('p'), setter('p')
nn.GradientReversal.setLambda = setter('lambda')
core.after(nn.L1Penalty, 'updateOutput', function(self, input)
   self.loss = input:norm(1) * self.l1weight / (self.sizeAverage == true and input:nElement() or 1)
end)
-- The gradients of their ids are zeros of the layer's own type.
core.after(nn.OneHot, 'updateGradInput', function(self)
   if torch.isTensor(self.gradInput) then self.gradInput = self.gradInput:typeAs(self.output) end
end)
core.after(nn.Index, 'updateGradInput', function(self) self.gradInput[2] = self.gradInput[2]:typeAs(self.output) end)
-- These fill one list on every call.
for _, class in ipairs{nn.NarrowTable, nn.ReverseTable} do
   local pass = class.updateOutput
   function class:updateOutput(input)
      local list = type(self.output) == 'table' and self.output or {}
      local items = pass(self, input)
      for i = 1, math.max(#list, #items) do list[i] = items[i] end
      self.output = list
      return list
   end
end
row('Constant', 'value nInputDim', function(self, value)
   if type(value) == 'number' then self.value = torch.Tensor{value} end
end)
row('Transpose', '', function(self, ...) self.permutations = {...} end).setNumInputDims = setter('numInputDims')
nn.Squeeze.setNumInputDims, nn.Unsqueeze.setNumInputDims = setter('numInputDims'), setter('numInputDims')

local function product(sizes)
   local total = 1
   for _, size in ipairs(sizes:totable()) do total = total * math.abs(size) end
   return total
end
local View = row('View', '', function(self, ...) self:resetSize(...) end)
View.setNumInputDims = setter('numInputDims')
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

-- Between equal types a copy gets passes of its own, which only hand on.
local function hand_on_output(self, input)
   self.output:set(input)
   return input
end
local function hand_on_gradient(self, _, gradOutput)
   self.gradInput:set(gradOutput)
   return gradOutput
end
local Copy = row('Copy', '_ _ _ dontCast', function(self, from, to, is_forced)
   self.gradInput, self.output = torch.Tensor():type(from or 'torch.Tensor'), torch.Tensor():type(to or 'torch.Tensor')
   if not is_forced and self.gradInput:type() == self.output:type() then
      self.updateOutput, self.updateGradInput = hand_on_output, hand_on_gradient
   end
end)
function Copy:read(file)
   nn.Module.read(self, file)
   if rawget(self, 'updateOutput') then self.updateOutput, self.updateGradInput = hand_on_output, hand_on_gradient end
end
function Copy:type(name, ...) return name and self.dontCast and self or nn.Module.type(self, name, ...) end

local function with_batch(layout) return layout:find('b') and layout or 'b' .. layout end
row('Convert', "inputShape='b*' outputShape=inputShape", function(self)
   local from, to = with_batch(self.inputShape), with_batch(self.outputShape)
   self.inputShape, self.inputBatchDim, self.nInputDim = from, from:find('b'), from == 'b*' and -1 or #from
   self.outputShape, self.outputBatchDim, self.nOutputDim = to, to:find('b'), to == 'b*' and -1 or #to
   if #from == #to then self.transposition = not from:find('[^' .. to .. ']') end
end, 'nn.Container')

local function factor_or_size(self, given)
   if type(given) == 'table' then self.owidth, self.oheight = given.owidth, given.oheight else self.scale_factor = given end
end
row('SpatialUpSamplingBilinear', '', factor_or_size)
row('UpSampling', '', function(self, given, mode)
   factor_or_size(self, given)
   self.odepth = type(given) == 'table' and given.odepth or nil
   self.mode = (mode == 'linear' or mode == 'bilinear' or mode == 'trilinear') and 'linear' or 'nearest'
end)
local function from_options(names)
   return function(self, options, ...)
      for i, name in ipairs(names) do
         if type(options) == 'table' then self[name] = options[name] else self[name] = select(i, options, ...) end
      end
   end
end
row('SpatialReSampling', '', from_options{'rwidth', 'rheight', 'owidth', 'oheight'})
row('SpatialReSamplingEx', '', function(self, ...)
   from_options{'rwidth', 'rheight', 'owidth', 'oheight', 'mode', 'yDim', 'xDim'}(self, ...)
   self.mode, self.yDim, self.xDim = self.mode or 'simple', self.yDim or 2, self.xDim or 3
end)
row('SpatialPadding', 'pad_l=0 pad_r=pad_l pad_t=pad_l pad_b=pad_l y_dim=2 x_dim=3 val=0')

local function pooling(names, arguments, constants, parent)
   for name in names:gmatch('%S+') do
      local class = row(name, arguments .. '; ceil_mode=false ' .. constants, nil, parent)
      class.ceil, class.floor = setter('ceil_mode', true), setter('ceil_mode', false)
      class.setCountIncludePad, class.setCountExcludePad = setter('count_include_pad', true), setter('count_include_pad', false)
   end
end
local WINDOW, CUBE = 'kW kH dW=kW dH=kH padW=0 padH=0', 'kT kW kH dT=kT dW=kW dH=kH'
local PADDED_CUBE, AVERAGING = CUBE .. ' padT=0 padW=0 padH=0', 'count_include_pad=true divide=true'
pooling('SpatialMaxPooling cudnn.SpatialMaxPooling', WINDOW, '')
pooling('SpatialDilatedMaxPooling', WINDOW .. ' dilationW=1 dilationH=1', '', 'nn.SpatialMaxPooling')
pooling('SpatialAveragePooling', 'kW kH dW=1 dH=1 padW=0 padH=0', AVERAGING)
pooling('cudnn.SpatialAveragePooling', WINDOW, AVERAGING)
pooling('VolumetricMaxPooling cudnn.VolumetricMaxPooling cudnn.VolumetricAveragePooling', PADDED_CUBE, '')
pooling('VolumetricDilatedMaxPooling', PADDED_CUBE .. ' dilationT=1 dilationW=1 dilationH=1', '', 'nn.VolumetricMaxPooling')
row('VolumetricAveragePooling', CUBE)

-- After the sizes of the window come those of the output, or their ratios to the input's.
local function fractional(name, axes)
   local class = row(name, axes:gsub('%a', 'poolSize%0 ') .. '; newRandomPool=false', function(self, ...)
      local wanted = {select(#axes + 1, ...)}
      local prefix = math.min(unpack(wanted, 1, #axes)) >= 1 and 'out' or 'ratio'
      for i = 1, #axes do self[prefix .. axes:sub(i, i)] = wanted[i] end
   end)
   function class:fixPoolingRegions(is_fixed)
      self.newRandomPool = is_fixed ~= false
      return self
   end
   core.before(class, 'clearState', function(self) self.randomSamples = nil end)
end
fractional('SpatialFractionalMaxPooling', 'WH')
fractional('VolumetricFractionalMaxPooling', 'TWH')

-- Stock layers that are chains of others.
local function chain(name, fields, build)
   local class = row(name, fields, build, 'nn.Sequential')
   for method in ('updateOutput updateGradInput accGradParameters accUpdateGradParameters backward'):gmatch('%S+') do
      class[method] = nil
   end
   return class
end
chain('SpatialLPPooling', '_ _ kW kH dW=kW dH=kH', function(self, _, p, kW, kH)
   self:add(p == 2 and nn.Square() or nn.Power(p)):add(nn.SpatialAveragePooling(kW, kH, self.dW, self.dH))
   self:add(nn.MulConstant(kW * kH)):add(p == 2 and nn.Sqrt() or nn.Power(1 / p))
end)
chain('Maxout', '', function(self, from, to, pieces, before)
   self:add(nn.Linear(from, to * pieces)):add(nn.View(pieces, to):setNumInputDims(1))
   if before then self:add(before) end
   self:add(nn.Max(1, 2))
end)
chain('LayerNormalization', '', function(self, size, bias, eps, affine)
   local mean = nn.Sequential():add(nn.Mean(1, 1)):add(nn.Replicate(size, 1, 1))
   self:add(nn.ConcatTable():add(nn.Identity()):add(mean)):add(nn.CSubTable())
   self:add(nn.Normalize(2, eps)):add(nn.MulConstant(math.sqrt(size)))
   if affine == false then return end
   local shift, gain = nn.Add(size, false), nn.CMul(size)
   shift.bias:fill(bias or 0)
   gain.weight:fill(1)
   self:add(gain):add(shift)
end)
row('CReLU', 'nInputDims inplace=false', function(self)
   self:add(nn.ConcatTable():add(nn.Identity()):add(nn.MulConstant(-1))):add(nn.JoinTable(2)):add(nn.ReLU(self.inplace))
   self.output, self.gradInput = torch.Tensor(), torch.Tensor()
end, 'nn.Sequential')
core.after(nn.CReLU, 'updateGradInput', function(self, _, gradOutput)
   if self.inplace then gradOutput:maskedFill(self.output:le(0), 0) end
end)

-- The layers that average under `self.kernel`, over all planes. A vector is applied as a row and
-- then as a column. Building them draws weights, as it did in Torch7.
local function add_averaging(estimator, self)
   local kernel, planes = self.kernel, self.nInputPlane
   local height, width = kernel:size(1), kernel:size(kernel:dim())
   local across, down = math.floor(width / 2), math.floor(height / 2)
   local function add(filter)
      filter.weight:copy(kernel:repeatTensor(planes, 1))
      filter.bias:zero()
      estimator:add(filter)
   end
   estimator:add(nn.SpatialZeroPadding(across, across, down, down))
   if kernel:dim() == 1 then add(nn.SpatialConvolutionMap(nn.tables.oneToOne(planes), width, 1)) end
   add(nn.SpatialConvolution(planes, 1, kernel:dim() == 1 and 1 or width, height))
   return estimator:add(nn.Replicate(planes, 1, 3))
end
-- The kernel that was given is itself scaled.
row('SpatialSubtractiveNormalization', 'nInputPlane=1', function(self, _, kernel)
   self.kernel = kernel or torch.ones(9, 9)
   self.kernel:div(self.kernel:sum() * self.nInputPlane)
   self.meanestimator = add_averaging(nn.Sequential(), self)
end)
local THRESHOLDED = 'nInputPlane=1 _ threshold=1e-4 thresval=threshold'
row('SpatialDivisiveNormalization', THRESHOLDED, function(self, _, kernel)
   self.kernel = kernel or torch.ones(9, 9)
   self.kernel:div(self.kernel:sum() * self.nInputPlane ^ (self.kernel:dim() / 2))
   self.meanestimator = add_averaging(nn.Sequential(), self)
   self.stdestimator = add_averaging(nn.Sequential():add(nn.Square()), self):add(nn.Sqrt())
   self.thresholder = nn.Threshold(self.threshold, self.thresval)
end)
row('SpatialContrastiveNormalization', THRESHOLDED, function(self, planes, kernel, ...)
   self.kernel = kernel or torch.ones(9, 9)
   self.normalizer = nn.Sequential():add(nn.SpatialSubtractiveNormalization(planes, self.kernel))
      :add(nn.SpatialDivisiveNormalization(planes, self.kernel, ...))
end)

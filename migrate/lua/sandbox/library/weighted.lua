-- The constructors of the layers that have weights. rows.lua explains the notation.
local core = ...
local row, weighted, parameter, sizes_of, setter = core.row, core.weighted, core.parameter, core.sizes_of, core.setter

local function rows(self) return self.weight:size(1) end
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
weighted('Bilinear', '', function(_, a, b, to, bias) return {to, a, b}, bias ~= false and {to} end, columns)
weighted('Cosine', '', function(_, from, to) return {to, from} end, rows)
weighted('Euclidean', '; fastBackward=true', function(_, from, to) return {from, to} end, rows)
local WeightedEuclidean = weighted('WeightedEuclidean', '', function(self, from, to)
   parameter(self, 'diagCov', from, to)
   return {from, to}
end, rows)
core.before(WeightedEuclidean, 'reset', function(self) self.diagCov:fill(1) end)
function WeightedEuclidean:parameters() return {self.weight, self.diagCov}, {self.gradWeight, self.gradDiagCov} end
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
-- Given {x, like}, these read only the size of `like`. Its gradient is one zero, expanded.
for _, class in ipairs{nn.SpatialFullConvolution, nn.VolumetricFullConvolution} do
   core.after(class, 'updateGradInput', function(self, input)
      if type(input) ~= 'table' then return end
      local ones = input[2]:size():fill(1)
      self.gradInput[2] = input[2].new(ones):zero():expandAs(input[2])
   end)
end
weighted('SpatialDepthWiseConvolution', WINDOW .. 'padH=padW', function(self)
   return {self.nOutputPlane, window(self)}, {self.nOutputPlane, self.nInputPlane}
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
   self.featFirst = self.featFirst ~= false
   return {self.inputFrameSize, 1, self.kW}, {self.inputFrameSize}
end, function(self) return self.kW * self.inputFrameSize end)

for name in ('SpatialConvolutionMap SpatialFullConvolutionMap'):gmatch('%S+') do
   weighted(name, 'connTable kW kH dW=1 dH=1', function(self)
      self.nInputPlane, self.nOutputPlane = self.connTable:select(2, 1):max(), self.connTable:select(2, 2):max()
      return {self.connTable:size(1), self.kH, self.kW}, {self.nOutputPlane}
   end)
   nn[name].reset = function(self, deviation)
      local targets = self.connTable:select(2, 2)
      local function range(plane)
         local bound = deviation and deviation * math.sqrt(3) or 1 / math.sqrt(area(self) * targets:eq(plane):sum())
         return -bound, bound
      end
      for i = 1, targets:size(1) do self.weight[i]:uniform(range(targets[i])) end
      for plane = 1, self.nOutputPlane do self.bias[plane] = torch.uniform(range(plane)) end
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

for _, kind in ipairs{{'', 2}, {'Spatial', 4}, {'Volumetric', 5}} do
   local prefix, rank = kind[1], kind[2]
   for _, package in ipairs{'nn.', 'cudnn.'} do
      local class = row(package .. prefix .. 'BatchNormalization', '_ eps=1e-5 momentum=0.1 affine=true', function(self, size)
         self.train, self.running_mean, self.running_var = true, torch.zeros(size), torch.ones(size)
         if self.affine then parameter(self, 'weight', size); parameter(self, 'bias', size) end
         self:reset()
      end, rank > 2 and package .. 'BatchNormalization' or nil)
      class.nDim = rank
      function class:reset()
         if self.weight then self.weight:uniform() end
         if self.bias then self.bias:zero() end
         self.running_mean:zero()
         self.running_var:fill(1)
      end
   end
end

local LookupTable = row('LookupTable', '_ _ paddingValue=0 maxNorm=nil normType=nil', function(self, count, width)
   parameter(self, 'weight', count, width)
   self:reset()
end)
function LookupTable:reset(deviation) self.weight:normal(0, deviation or 1) end
LookupTable.setPadding, LookupTable.setMaxNorm, LookupTable.setNormType = setter('paddingValue'), setter('maxNorm'), setter('normType')
LookupTable.scaleGradByFreq = setter('shouldScaleGradByFreq', true)
function LookupTable:accUpdateOnly()
   self.gradWeight = nil
   return self
end
LookupTable.sharedAccUpdateGradParameters = nn.Module.defaultAccUpdateGradParameters

row('PReLU', 'nOutputPlane=0', function(self)
   parameter(self, 'weight', math.max(self.nOutputPlane, 1))
   self.weight:fill(0.25)
end)

local Kmeans = row('Kmeans', 'k dim scale; loss=0', function(self)
   parameter(self, 'weight', self.k, self.dim)
   self:reset()
end)
function Kmeans:reset(bound) self.weight:uniform(-(bound or 1), bound or 1) end
core.after(Kmeans, 'updateOutput', function(self, input)
   self.loss = self.weight:index(1, self.output:long()):csub(input):pow(2):sum()
end)
-- It ignores gradOutput, and its own `scale` goes before that of the call.
local zeros, add_pull = Kmeans.updateGradInput, Kmeans.accGradParameters
function Kmeans:updateGradInput(input) return zeros(self, input, self.output) end
function Kmeans:accGradParameters(input, _, scale) add_pull(self, input, self.output, not self.scale and scale or 1) end
function Kmeans:initRandom(input)
   self.weight:copy(input:index(1, torch.Tensor(self.k):random(1, input:size(1)):long()))
end
-- Each further centre is one of the samples that lie farthest from the centres so far.
function Kmeans:initKmeansPlus(input, quantile)
   self.p = quantile or self.p or 0.95
   local count = input:size(1)
   local nearest = input.new(count):fill(math.huge)
   self.weight[1]:copy(input[torch.random(count)])
   for i = 2, self.k do
      nearest:cmin((input - self.weight:narrow(1, i - 1, 1):expandAs(input)):pow(2):sum(2):view(count))
      local _, farthest = nearest:sort(true)
      self.weight[i]:copy(input[farthest[torch.random(math.max(math.ceil((1 - self.p) * count), 1))]])
   end
end

local PartialLinear = row('PartialLinear', 'inputsize outputsize', function(self, from, to, bias)
   local operands = nn.ParallelTable():add(nn.Identity()):add(nn.LookupTable(to, from))
   self.network, self.allcolumns = nn.Sequential():add(operands):add(nn.MM(false, true)), torch.range(1, to)
   if bias ~= false then
      parameter(self, 'bias', 1, to)
      self.bias:zero()
   end
   self:resetPartition()
end)
local function table_in(self) return self.network:get(1):get(2) end
function PartialLinear:setPartition(ids) self.partition = ids:typeAs(self.allcolumns) end
function PartialLinear:resetPartition() self.partition = self.allcolumns end
function PartialLinear:parameters() return {table_in(self).weight, self.bias}, {table_in(self).gradWeight, self.gradBias} end
function PartialLinear:accUpdateGradParameters(...) core.step_directly(self, {self, table_in(self)}, ...) end

-- Sparse inputs. The gradient, if it is asked for, covers every feature and not only those given.
local function sparse(name, fields, shapes)
   local class = weighted(name, fields, shapes, columns)
   local reset = class.reset
   function class:reset(deviation)
      reset(self, deviation)
      self.bias:mul(1e-6)
   end
   return class
end
local function as_rows(x) return x:dim() == 1 and x:view(1, -1) or x end

local SparseLinear = sparse('SparseLinear', '_ _ doGradInput=false; weightDecay=0 sparseUpdate=0', function(_, from, to)
   return {to, from}, {to}
end)
function SparseLinear:updateGradInput(input, gradOutput)
   local is_stacked = torch.isTensor(input) and input:dim() == 3
   self.gradInput = is_stacked and input.new(input:size()) or {}
   if self.doGradInput then
      local values = as_rows(gradOutput) * self.weight
      local all = values.new(values:size(1), values:size(2), 2)
      all:select(3, 1):copy(torch.range(1, values:size(2)):repeatTensor(values:size(1)))
      all:select(3, 2):copy(values)
      self.gradInput = is_stacked and all or nn.SplitTable(1):forward(all)
   end
   return self.gradInput
end
core.after(SparseLinear, 'accGradParameters', function(_, _, gradOutput) gradOutput:set(as_rows(gradOutput)) end)

-- It starts at zero, and draws only when it is reset.
local IndexLinear = sparse('IndexLinear', '')
function IndexLinear:__init(from, to, has_gradient, first_key, weight, bias, normalize)
   nn.Module.__init(self)
   self.normalize, self.doGradInput, self.offset = normalize and 4 or 0, has_gradient or false, (first_key or 0) - 1
   self.weight, self.bias = weight or torch.zeros(from, to + self.normalize), bias or torch.zeros(to)
   self.inputSize, self.outputSize, self.weightDecay = rows(self), columns(self) - self.normalize, 0
   self.gradWeight, self.gradBias = self.weight:clone():zero(), torch.zeros(self.outputSize)
end
core.after(IndexLinear, 'reset', function(self)
   if self.normalize > 0 then self.weight:narrow(2, 1, self.normalize):zero() end
end)
function IndexLinear:updateGradInput(input, gradOutput)
   self.gradInput = {}
   if not self.doGradInput then return self.gradInput end
   if self.normalize > 0 then error('a normalising nn.IndexLinear has no gradient for its input', 0) end
   local values = as_rows(gradOutput) * self.weight:t()
   local keys = torch.range(1, values:size(2)):long():repeatTensor(values:size(1), 1)
   if input[3] then
      self.gradInput = {keys, values}
   elseif torch.isTensor(input[1]) then
      self.gradInput = {keys[1], values[1]}
   else
      self.gradInput = {nn.SplitTable(1):forward(keys), nn.SplitTable(1):forward(values)}
   end
   return self.gradInput
end

-- Weights as a direction `v` and a length `g`.
local WeightNorm = row('WeightNorm', '_ outputDim=1', function(self, module)
   local sizes = module.weight:size():totable()
   local count = table.remove(sizes, self.outputDim)
   self.modules[1], self.viewOut, self.otherDims = module, sizes_of(count, unpack(sizes)), module.weight:nElement() / count
   self.weight, self.gradWeight, self.bias, self.gradBias = module.weight, module.gradWeight, module.bias, module.gradBias
   parameter(self, 'v', count, self.otherDims)
   parameter(self, 'g', count, 1)
   self:resetInit()
end, 'nn.Decorator')
function WeightNorm:resetInit()
   self.g:copy(self.v:normal(0, math.sqrt(2 / self.v:size(2))):norm(2, 2))
   if self.bias then self.bias:zero() end
end
function WeightNorm:parameters()
   local inner = self.modules[1]
   return {self.v, self.g, inner.bias}, {self.gradV, self.gradG, inner.gradBias}
end
WeightNorm.zeroGradParameters, WeightNorm.updateParameters = nn.Module.zeroGradParameters, nn.Module.updateParameters

local LinearWeightNorm = weighted('LinearWeightNorm', 'inputSize outputSize _ eps=1e-16', function(self, from, to, bias)
   parameter(self, 'v', to, from)
   parameter(self, 'g', to, 1)
   return {to, from}, bias ~= false and {to}
end, function(self) return self.inputSize end, 'nn.Linear')
function LinearWeightNorm:parameters() return {self.v, self.g, self.bias}, {self.gradV, self.gradG, self.gradBias} end
function LinearWeightNorm:initFromWeight(weight)
   self.g:copy(self.v:copy(weight or self.weight):norm(2, 2):cmax(self.eps))
   return self
end
core.after(LinearWeightNorm, 'reset', function(self) self:initFromWeight() end)
function LinearWeightNorm:updateWeightMatrix()
   self.weight:cmul(self.v, torch.cdiv(self.g, self.v:norm(2, 2):cmax(self.eps)):expandAs(self.v))
end
-- Evaluation reads the weight as it was when training ended.
for method in ('updateOutput evaluate'):gmatch('%S+') do
   core.before(LinearWeightNorm, method, function(self)
      if self.train ~= false then self:updateWeightMatrix() end
   end)
end
local function with_weights_of(layer, source)
   layer.weight:copy(source.weight)
   if source.bias then layer.bias:copy(source.bias) end
   return layer
end
function LinearWeightNorm.fromLinear(linear)
   return with_weights_of(nn.LinearWeightNorm(columns(linear), rows(linear), linear.bias ~= nil), linear):initFromWeight()
end
function LinearWeightNorm:toLinear()
   self:updateWeightMatrix()
   return with_weights_of(nn.Linear(self.inputSize, self.outputSize, self.bias ~= nil), self)
end

for _, class in ipairs{nn.Bottle, nn.Cosine, nn.LinearWeightNorm, nn.WeightNorm} do
   function class:accUpdateGradParameters()
      core.refuse(('Torch7 took a wrong step in %s:accUpdateGradParameters, which the sandbox does not copy'):format(torch.type(self)))
   end
end

-- The passes that stock classes get from the shims, also under the names of Torch7's C kernels.
local core = ...
local host = core.host
local Module = core.classes['nn.Module'].methods

-- What each layer's last forward pass left for its backward pass.
local passes = setmetatable({}, {__mode = 'k'})
-- Fields that a pass leaves only at times. Old ones must not be read.
local LEFT_BEHIND = {'indices', 'noise', 'save_mean', 'save_std'}

-- Stock classes without passes of their own, so that a repo's change to the parent's reaches them.
local HEIRS = {
   ['nn.ReLU'] = true, ['nn.Clamp'] = true, ['nn.Mean'] = true,
   ['nn.SpatialBatchNormalization'] = true, ['nn.VolumetricBatchNormalization'] = true,
   ['cudnn.SpatialBatchNormalization'] = true, ['cudnn.VolumetricBatchNormalization'] = true,
}
-- The class whose shim runs when `layer` takes a pass of the class `name`.
local function shim_for(layer, name)
   local class = core.class_of(layer)
   while class and not (HEIRS[class.name] and class.parent and class.parent.name == name) do class = class.parent end
   return class and not class.file and class.name or name
end

-- Gives a class the passes of the shim for `name`.
function core.serve(class, name)
   if HEIRS[name] then return class end
   local is_loss = torch.isTypeOf(class.__factory(), 'nn.Criterion')
   function class:updateOutput(input, target)
      for _, field in ipairs(LEFT_BEHIND) do self[field] = nil end
      local left
      if is_loss then
         self.output, passes[self], left = host('stock', 'forward', shim_for(self, name), self, nil, input, target)
      else
         local pooled = self.pooling and passes[self.pooling]
         self.output, passes[self], left = host('stock', 'forward', shim_for(self, name), self, self.output, input, pooled)
      end
      for _, field in ipairs(left) do self[field[1]] = field[2] end
      return self.output
   end
   function class:updateGradInput(input, second)
      self.gradInput = host('stock', 'grad', shim_for(self, name), self, self.gradInput, passes[self], input, second)
      return self.gradInput
   end
   function class:accGradParameters(input, gradOutput, scale)
      if self.gradWeight or self.gradBias or self.gradV or self.modules or self.network then
         host('stock', 'add', shim_for(self, name), self, passes[self], input, gradOutput, scale or 1)
      end
   end
   if torch.isTypeOf(class.__factory(), 'nn.Container') then
      class.backward = Module.backward
      function class:accUpdateGradParameters(...) core.step_directly(self, self:listModules(), ...) end
   end
   core.stock_passes[name] = {class.updateOutput, class.updateGradInput, class.accGradParameters}
   return class
end
core.stock_passes = {}

-- Adds a step to a pass of a served class. `action` gets the layer and the arguments of the pass.
function core.before(class, method, action)
   local pass = class[method]
   class[method] = function(...)
      action(...)
      return pass(...)
   end
end
function core.after(class, method, action)
   local pass, result = class[method], method == 'updateOutput' and 'output' or 'gradInput'
   class[method] = function(self, ...)
      pass(self, ...)
      action(self, ...)
      return self[result]
   end
end

local function native(name)
   return function() core.refuse(('it calls %s, which is C or CUDA code'):format(name)) end
end
function core.old_kernel(name)
   local class, method = name:match('^(%w+)_(%a+)$')
   local served = core.stock_passes['nn.' .. tostring(class)]
   local step = ({updateOutput = 1, updateGradInput = 2, accGradParameters = 3})[method]
   return served and served[step] or native(name)
end

-- The few kernels of THNN that authors called themselves.
local kernels = {}
local function into(buffer, result) buffer:resizeAs(result):copy(result) end
local function pass(name, step, fields, ...) return core.stock_passes['nn.' .. name][step](fields, ...) end
for name in ('SoftMax LogSoftMax Tanh Sigmoid Abs'):gmatch('%S+') do
   kernels[name .. '_updateOutput'] = function(input, output) into(output, pass(name, 1, {}, input)) end
   kernels[name .. '_updateGradInput'] = function(input, gradOutput, gradInput)
      into(gradInput, pass(name, 2, {}, input, gradOutput))
   end
end
for name in ('MSECriterion AbsCriterion SmoothL1Criterion'):gmatch('%S+') do
   kernels[name .. '_updateOutput'] = function(input, target, output, average)
      output[1] = pass(name, 1, {sizeAverage = average}, input, target)
   end
   kernels[name .. '_updateGradInput'] = function(input, target, gradInput, average)
      into(gradInput, pass(name, 2, {sizeAverage = average}, input, target))
   end
end
local function convolution(weight, bias, kW, kH, dW, dH, padW, padH)
   return {weight = weight, bias = bias, nOutputPlane = weight:size(1), kW = kW, kH = kH, dW = dW, dH = dH,
      nInputPlane = weight[1]:nElement() / (kW * kH), padW = padW, padH = padH}
end
function kernels.SpatialConvolutionMM_updateOutput(input, output, weight, bias, _, _, ...)
   into(output, pass('SpatialConvolutionMM', 1, convolution(weight, bias, ...), input))
end
function kernels.SpatialConvolutionMM_updateGradInput(input, gradOutput, gradInput, weight, _, _, ...)
   into(gradInput, pass('SpatialConvolutionMM', 2, convolution(weight, nil, ...), input, gradOutput))
end
function kernels.SpatialConvolutionMM_accGradParameters(input, gradOutput, gradWeight, gradBias, _, _, ...)
   local fields = convolution(gradWeight:clone(), gradBias and gradBias:clone(), ...)
   fields.gradWeight, fields.gradBias = gradWeight, gradBias
   pass('SpatialConvolutionMM', 3, fields, input, gradOutput, (select(7, ...)))
end
function core.kernel(name) return kernels[name] or native('THNN.' .. name) end
core.served['nn.THNN'] = core.partly('THNN', {optionalTensor = function(x) return x end})

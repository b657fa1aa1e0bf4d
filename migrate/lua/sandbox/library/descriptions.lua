-- What `tostring` gives for a stock layer. Scripts search that text to tell layers apart.
local core = ...

-- In a template, `{kW}` is a field and `{p:%f}` one with a format. A part in square brackets is
-- left out if all its numbers are 0, and one in angle brackets if its strides are 1 as well.
local function filled(template, layer)
   local function has_setting(part, usual)
      for field in part:gmatch('{([%w_]+)') do
         if (layer[field] or usual) ~= usual then return true end
      end
      return false
   end
   local is_padded = has_setting('{padT}{padW}{padH}', 0)
   template = template:gsub('<([^<>]*)>', function(part) return (is_padded or has_setting(part, 1)) and part or '' end)
   template = template:gsub('%[(.-)%]', function(part) return has_setting(part, 0) and part or '' end)
   return (template:gsub('{([%w_]+):?(.-)}', function(field, format)
      if layer[field] == nil then return '' end
      return format == '' and tostring(layer[field]) or format:format(layer[field])
   end))
end

-- `detail` follows the name of the class. It is a template, or a function of the layer.
local function describe(names, detail, names_bias)
   for name in names:gmatch('%S+') do
      core.classes[name:find('.', 1, true) and name or 'nn.' .. name].methods.__tostring__ = function(self)
         local text = type(detail) == 'string' and filled(detail, self) or detail(self)
         return torch.type(self) .. text .. (names_bias and not self.bias and ' without bias' or '')
      end
   end
end

local PLANES = '({nInputPlane} -> {nOutputPlane}, '
local WINDOW = '{kW}x{kH}<, {dW},{dH}>[, {padW},{padH}]'
local CUBE = '{kT}x{kW}x{kH}<, {dT},{dW},{dH}>[, {padT},{padW},{padH}]'
describe('SpatialConvolution SpatialConvolutionMM SpatialDepthWiseConvolution', PLANES .. WINDOW .. ')', true)
describe('SpatialDilatedConvolution', PLANES .. WINDOW .. ', {dilationW},{dilationH})', true)
describe('SpatialFullConvolution', PLANES .. WINDOW .. '[, {adjW},{adjH}])', true)
describe('SpatialConvolutionLocal', PLANES .. '{iW}x{iH}, ' .. WINDOW .. ')')
describe('VolumetricConvolution', PLANES .. CUBE .. ')')
describe('VolumetricDilatedConvolution', PLANES .. CUBE .. ', {dilationT},{dilationW},{dilationH})')
describe('VolumetricFullConvolution', PLANES .. CUBE .. '[, {adjT},{adjW},{adjH}])')
describe('TemporalRowConvolution', '({inputFrameSize}, {kW}<, {dW}>)', true)

local POOL = '({kW}x{kH}, {dW},{dH}[, {padW},{padH}]'
local CUBIC_POOL = '({kT}x{kW}x{kH}, {dT},{dW},{dH}[, {padT},{padW},{padH}]'
describe('SpatialMaxPooling SpatialAveragePooling cudnn.SpatialMaxPooling cudnn.SpatialAveragePooling', POOL .. ')')
describe('SpatialDilatedMaxPooling', POOL .. ', {dilationW},{dilationH})')
describe('VolumetricMaxPooling VolumetricAveragePooling', CUBIC_POOL .. ')')
describe('VolumetricDilatedMaxPooling', CUBIC_POOL .. ', {dilationT},{dilationW},{dilationH})')
describe('SpatialMaxUnpooling VolumetricMaxUnpooling', ' associated to {pooling}')
describe('SpatialFractionalMaxPooling', '({outW}{ratioW:0}x{outH}{ratioH:0}, {poolSizeW},{poolSizeH})')
describe('VolumetricFractionalMaxPooling',
   '({outT}{ratioT:0}x{outW}{ratioW:0}x{outH}{ratioH:0}, {poolSizeT},{poolSizeW},{poolSizeH})')

describe('Dropout SpatialDropout VolumetricDropout', '({p:%f})')
describe('WhiteNoise', ' mean: {mean:%f}, std: {std:%f}')
describe('RReLU', ' (l:{lower:%f}, u:{upper:%f})')
describe('ELU', ' (alpha:{alpha:%f})')
describe('LeakyReLU', '({negval:%g})')
describe('SelectTable', '({index})')
describe('Unsqueeze', '(dim {pos})')
describe('SpatialZeroPadding SpatialReflectionPadding SpatialReplicationPadding', '(l={pad_l}, r={pad_r}, t={pad_t}, b={pad_b})')
describe('VolumetricReplicationPadding', '(left={pleft}, right={pright}, top={ptop}, bottom={pbottom}, front={pfront}, back={pback})')
describe('SpatialUpSamplingBilinear', '({scale_factor}[{oheight}, {owidth}])')
describe('UpSampling', '([{scale_factor}x][{odepth}x][{oheight}x{owidth}], {mode})')
describe('PartialLinear', '({inputsize} -> {outputsize})', true)
describe('Linear', function(self) return ('(%d -> %d)'):format(self.weight:size(2), self.weight:size(1)) end, true)
describe('Bilinear', function(self)
   return ('(%dx%d -> %d) '):format(self.weight:size(2), self.weight:size(3), self.weight:size(1))
end, true)
describe('BatchNormalization', function(self) return (' (%dD) (%d)'):format(self.nDim, self.running_mean:nElement()) end)
describe('Normalize', function(self) return (self.p % 1 == 0 and '(%d)' or '(%f)'):format(self.p) end)
describe('View', function(self) return '(' .. table.concat(self.size:totable(), ', ') .. ')' end)
describe('Reshape', function(self) return '(' .. table.concat(self.size:totable(), 'x') .. ')' end)
function nn.CReLU.__tostring__() return 'CReLU()' end
function nn.gModule:__tostring__() return self.name or torch.type(self) end

local function indented(module, margin) return (tostring(module):gsub('\n', '\n' .. margin)) end
local function block(lines) return ' {\n  ' .. table.concat(lines, '\n  ') .. '\n}' end

describe('Decorator', function(self) return ' @ ' .. tostring(self.modules[1] or self.module) end)
describe('NaN', function(self) return ('(%s) @ %s'):format(tostring(self.id), tostring(self.modules[1])) end)
describe('MapTable', function(self) return self.module and block{indented(self.module, (' '):rep(8))} or ' { }' end)
describe('Concat ConcatTable Parallel ParallelTable', function(self)
   local lines = {'input'}
   for i, child in ipairs(self.modules) do
      local bar = i < #self.modules and '|' or ' '
      lines[i + 1] = ('  %s`-> (%d): %s'):format(bar, i, indented(child, '    ' .. bar .. '    '))
   end
   lines[#lines + 1] = '   ... -> output'
   return block(lines)
end)
-- Its subclasses go by this name too.
function nn.Sequential:__tostring__()
   local lines, steps = {}, {'[input'}
   for i, child in ipairs(self.modules) do
      steps[i + 1], lines[i] = ('(%d)'):format(i), ('(%d): %s'):format(i, indented(child, '  '))
   end
   table.insert(lines, 1, table.concat(steps, ' -> ') .. ' -> output]')
   return 'nn.Sequential' .. block(lines)
end

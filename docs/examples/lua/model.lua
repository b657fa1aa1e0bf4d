require 'layers'

local cmd = torch.CmdLine()
cmd:option('-planes', 4, 'feature maps')
local options = cmd:parse(arg)

local model = nn.Sequential()
model:add(nn.Ternary(0.5)):add(nn.SpatialConvolution(3, options.planes, 3, 3))
model:add(nn.Gram()):add(nn.View(-1):setNumInputDims(2))
model:add(nn.Gate(options.planes ^ 2, 0.1)):add(nn.Linear(options.planes ^ 2, 2))
return model

local function createModel(opt)
   local model = nn.Sequential()
   for _ = 1, opt.depth do
      model:add(nn.Linear(opt.width, opt.width)):add(nn.ReLU())
   end
   return model:add(nn.Linear(opt.width, opt.classes or 10))
end

return createModel

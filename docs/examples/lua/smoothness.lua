-- Total variation, which counts less at the edges of a guide image.
return function(depth, guide)
   local width = depth:size(4)
   local function steps(image)
      return torch.abs(image:narrow(4, 2, width - 1) - image:narrow(4, 1, width - 1))
   end
   local calm = torch.exp(-steps(guide):mean(2))
   return steps(depth):cmul(calm):mean()
end

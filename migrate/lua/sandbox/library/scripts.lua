-- Runs a script, and finds the model or the function that it makes.
local core = ...
local requests, is_layer, layers_in = core.requests, core.is_layer, core.layers_in

-- The top-level locals of the script, each with a function that reads it.
local watched = {}
function __watch(name, getter) watched[name] = getter end

local ours = {}
for name in next, _G do ours[name] = true end
local function variables()
   local found = {}
   for name, value in next, _G do
      if not ours[name] then found[name] = value end
   end
   for name, getter in next, watched do found[name] = getter() or found[name] end
   return found
end

local function is_model(value) return torch.isTypeOf(value, 'nn.Module') end
local function is_plain(value) return type(value) == 'table' and not core.class_of(value) and not core.libraries[value] end
local function is_own_function(value) return type(value) == 'function' and core.origin(value) ~= nil end

-- The values that pass a test among these and their fields, by dotted name.
local function listing(values, test)
   local found = {}
   for name, value in next, values do
      if test(value) then found[tostring(name)] = value end
      for field, item in next, is_plain(value) and value or {} do
         if test(item) and type(field) == 'string' then found[tostring(name) .. '.' .. field] = item end
      end
   end
   return found
end

local function only(values)
   local name, value = next(values)
   if name ~= nil and next(values, name) == nil then return value, name end
end

-- Calls a function such as `createModel(opt)`. Each parameter gets the setting of its name. If
-- none has one, the first gets the only table of settings, or else a table of them all.
local function built_by(action)
   local parameters, given, roots = core.host('parameters', core.origin(action)), {}, {}
   for name in pairs(core.settings) do roots[name:match('^[^.]+')] = true end
   local is_named = false
   for i, name in ipairs(parameters) do
      given[i], is_named = core.setting(name), is_named or roots[name] ~= nil
   end
   core.has_built = is_named or not parameters[1]
   if parameters[1] and not is_named then
      local _, root = only(roots)
      given[1] = root and core.setting(root)
      if type(given[1]) ~= 'table' then
         given[1] = core.no_setting(parameters[1])
         for name in pairs(roots) do given[1][name] = core.setting(name) end
      end
   end
   for i = 2, #parameters do
      if not roots[parameters[i]] then core.remark('lacked', parameters[i]) end
   end
   local results = core.pack(action(unpack(given, 1, #parameters)))
   return results.n > 1 and not is_model(results[1]) and {unpack(results, 1, results.n)} or results[1], results
end

-- The one function that a script defines and does not call, if it has made no model.
local function builder_of(path, returned)
   local candidates = {}
   for name, action in pairs(listing(is_plain(returned) and returned or _G, is_own_function)) do
      if core.origin(action) == path and not core.host('is used', path, name:match('[^.]+$')) then
         candidates[name] = action
      end
   end
   return candidates
end

local function at_key(returned, key, calls)
   local first = key:match('^[^.]*')
   local value = type(returned) == 'table' and rawget(returned, tonumber(first) or first) or variables()[first]
   for step in key:sub(#first + 1):gmatch('[^.]+') do
      if calls and is_own_function(value) then value = select(2, built_by(value)) end
      value = type(value) == 'table' and value[tonumber(step) or step] or nil
   end
   return value
end

-- The names through which the code that has not run could reach the model: those of its own parts,
-- and those of tables that hold one.
local function handles_of(model, frames)
   local parts, holders, names_of, holders_of, pending = {}, {}, {}, {}, {}
   for _, layer in ipairs(layers_in(model)) do parts[layer], parts[rawget(layer, 'modules') or layer] = true, true end
   local function meet(name, value, holder)
      if type(value) ~= 'table' and type(value) ~= 'function' then return end
      if not names_of[value] then
         names_of[value], holders_of[value], pending[#pending + 1] = {}, {}, value
      end
      if type(name) == 'string' then names_of[value][name] = true end
      if holder and holder ~= _G then table.insert(holders_of[value], holder) end
   end
   meet(nil, _G)
   for name, value in next, variables() do meet(name, value) end
   for _, frame in ipairs(frames) do
      for _, variable in ipairs(frame.locals) do meet(variable.name, variable.value) end
   end
   for _, value in ipairs(pending) do -- it grows
      if type(value) == 'function' then
         for _, variable in ipairs(core.variables(value)) do meet(variable.name, variable.value) end
      elseif not parts[value] then
         for key, item in next, value do meet(key, item, value) end
      end
   end
   local found, rising = {parts = {}, holders = {}, files = {}}, {}
   for path in next, core.started do table.insert(found.files, path) end
   for part in next, parts do rising[#rising + 1] = names_of[part] and part or nil end
   for _, value in ipairs(rising) do -- it grows
      for name in next, names_of[value] do table.insert(parts[value] and found.parts or found.holders, name) end
      for _, holder in ipairs(holders_of[value]) do
         if not holders[holder] then holders[holder], rising[#rising + 1] = true, holder end
      end
   end
   return found
end

local function failure_of(outcome)
   local frames = {}
   for i, frame in ipairs(outcome.frames or {}) do frames[i] = {file = frame.file, line = frame.line, first = frame.first} end
   return {place = outcome.place, cause = outcome.cause, frames = frames, is_training = core.is_training, unset = outcome.unset,
      is_refusal = outcome.refused}
end

-- The settings whose globals the script has given other values.
local function overruled()
   local names = {}
   for name, setting in pairs(core.settings) do
      local root = name:match('^[^.]+')
      local is_replaced = variables()[root] ~= core.given_globals[root]
      if is_replaced and at_key(nil, name) ~= core.setting(name) then names[#names + 1] = name end
   end
   return names
end

local found
function core.returned() return found end

-- With `calls`, a function is taken to build the model.
function requests.script(path, key, calls)
   core.is_script, core.script_folder, arg[0], core.given_globals = true, paths.dirname(path), path, {}
   for name in pairs(core.settings) do
      local root = name:match('^[^.]+')
      core.given_globals[root] = core.given_globals[root] or core.setting(root)
      core.resolved[root] = true
      rawset(_G, root, core.given_globals[root])
   end
   function core.start_training()
      core.is_training = true
      core.stop('it starts to train')
   end
   function core.on_loss(pass)
      if key or pass == 'backward' then core.start_training() end
   end
   local outcome = core.attempt(core.compiled(path, 'watched'), unpack(arg))
   local report = {models = {}, functions = {}, overruled = overruled()}
   found = outcome.value
   if outcome.ok then
      core.on_loss = nil
      outcome = core.attempt(function()
         if key then
            found = at_key(found, key, calls)
         elseif not is_layer(found) and type(found) ~= 'function' and not next(listing(variables(), is_model)) then
            local builders = builder_of(path, found)
            for name in pairs(builders) do table.insert(report.functions, name) end
            found = not (is_plain(found) and next(listing(found, is_model))) and only(builders) or found
         end
         report.is_function = is_own_function(found)
         if calls and report.is_function then
            local action = found
            found = nil
            found = built_by(action)
         end
      end)
   elseif key then
      found = at_key(nil, key)
   end
   core.on_loss = nil
   local models = listing(is_plain(found) and found or {}, is_model)
   if not key then found = only(models) or found end
   for _, some in ipairs{models, listing(variables(), is_model)} do
      for name, model in pairs(some) do report.models[name] = torch.typename(model) end
   end
   report.is_layer = is_layer(found)
   report.has_built = report.is_layer or next(models) ~= nil or not outcome.ok and (core.has_built or outcome.unset ~= nil)
   if not outcome.ok then
      report.failure = failure_of(outcome)
      report.handles = report.is_layer and handles_of(found, outcome.frames or {}) or nil
   end
   return report
end

-- Whether a value is made of numbers, texts, truths and plain tables alone.
local function is_setting(root)
   for _, items in ipairs((core.reachable{root})) do
      for _, item in next, items do
         if type(item) == 'userdata' then return false end
      end
   end
   return core.is_data(root)
end

-- Code that the sandbox does not run leaves NaN in the tensors that it is given.
local function check_unspoilt(layer)
   for name, value in pairs(layer) do
      local is_scratch = type(name) ~= 'string' or name:find('^grad') or name:find('^f?output$') or name:find('^_')
      if torch.isTensor(value) and value:nElement() > 0 and not is_scratch and value:ne(value):any() then
         core.refuse(('%s, and it may have changed the %s of an %s'):format(core.spoilt_by, name, torch.typename(layer)))
      end
   end
end

-- The model's parameters, copies of them, and the vector in which `getParameters` would put those.
local function flattened()
   local weights, views = found:parameters() or {}, {}
   for i, weight in ipairs(weights) do views[i] = weight.new():set(weight) end
   return weights, views, nn.Module.flatten(views)
end
function requests.count() return select(3, flattened()):nElement() end


-- The script's model as a file would hold it, the files of the classes and the passes that the
-- script defined, and the plain globals that those may read.
function requests.model(flat)
   local classes, patches, globals, norms, options, has_run = {}, {}, {}, {}, {}, false
   if flat then
      found:type(flat:type())
      local weights, views, own = flattened()
      own:copy(flat)
      -- Copied back, since clones that parameters() leaves out share the old memory.
      for i, weight in ipairs(weights) do weight:copy(views[i]) end
   end
   for _, layer in ipairs(layers_in(found)) do
      classes[torch.typename(layer)] = core.class_of(layer).file
      core.patches_of(core.class_of(layer), patches)
      has_run = has_run or torch.isTensor(rawget(layer, 'output')) and layer.output:nElement() > 0
      if core.spoilt_by then check_unspoilt(layer) end
      for _, name in ipairs{'output', 'gradInput'} do
         -- What a trial pass left would pass for Torch7's own results.
         if torch.isTensor(rawget(layer, name)) then layer[name] = layer[name].new() end
         if type(rawget(layer, name)) == 'table' then layer[name] = {} end
      end
   end
   for _, layer in ipairs(found.listModules and found:listModules() or {}) do
      if torch.isTensor(rawget(layer, 'running_mean')) then norms[#norms + 1] = layer end
   end
   for name, value in next, next(classes) and _G or {} do
      if not ours[name] and type(name) == 'string' and is_setting(value) then globals[name] = value end
   end
   for _, value in next, variables() do
      for key, item in next, is_plain(value) and is_setting(value) and value or {} do
         if type(key) == 'string' and type(item) ~= 'table' then options[key] = item end
      end
   end
   return {model = found, classes = classes, patches = patches, globals = globals, norms = norms,
      options = options, has_run = has_run}
end


function requests.call(arguments)
   return core.strictly(function()
      local results = core.pack(found(unpack(arguments)))
      if results.n > 1 then return core.listed(results) end
      return results[1]
   end)
end

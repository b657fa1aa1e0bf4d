-- What the translator can ask for. It reads the same functions from their source, and a table or a
-- function of the user's is described to it by a handle.
local core = ...
local requests, layers, is_layer, address = core.requests, core.hosted, core.is_layer, core.address
local handles, by_handle, library_names = {}, {[0] = _G}, {}
local function name_members(library, prefix)
   library_names[library] = library_names[library] or prefix:sub(1, -2)
   for key, value in next, library do
      if type(value) == 'function' and type(key) == 'string' then library_names[value] = library_names[value] or prefix .. key end
   end
end
name_members(_G, '')
for name in ('math string table io torch cutorch nn cudnn'):gmatch('%S+') do name_members(_G[name], name .. '.') end
name_members(nn.utils, 'nn.utils.')

local function described(value, name)
   if core.is_inert(value) then return {missing = core.causes[value]} end
   if type(value) ~= 'table' and type(value) ~= 'function' then return value end
   if not handles[value] then
      by_handle[#by_handle + 1] = value
      handles[value] = #by_handle
   end
   local answer = {handle = handles[value]}
   if type(value) == 'function' then
      answer.file, answer.line, answer.last = core.origin(value)
      answer.functional = core.functionals[value]
      if not (answer.file or answer.functional) then return {builtin = name or library_names[value] or 'a function'} end
   elseif is_layer(value) and not core.libraries[value] then
      answer.layer = value
   elseif core.libraries[value] or library_names[value] then
      answer.library = core.libraries[value] and value.__typename or library_names[value] or name or 'a package'
   end
   return answer
end
function requests.method(typename, key)
   local class = core.need(typename)
   if not class then return nil end
   core.asking_for = class.file or core.asking_for
   local value = class.methods[key]
   while class.file and class.parent do class = class.parent end
   return described(value, class.name .. '.' .. key)
end
function requests.tensor_method(key)
   if not torch.Tensor[key] then core.load_tensor_method(key) end
   local method = torch.Tensor[key]
   return type(method) == 'function' and core.origin(method) and described(method) or nil
end
-- The author's own methods that no stock layer has, and those by which it trains or is switched.
local NAMED = {training = true, evaluate = true, forget = true, updateParameters = true,
   accUpdateGradParameters = true, zeroGradParameters = true}
function requests.extra_methods(typename)
   local names, class = {}, core.classes[typename]
   for key, value in next, class and class.file and class.methods or {} do
      local is_own = type(value) == 'function' and core.origin(value)
      if is_own and key:find('^%a') and (NAMED[key] or not nn.Container[key]) then names[#names + 1] = key end
   end
   return names
end
function requests.member(handle, key)
   local owner = by_handle[handle]
   local class = owner ~= _G and rawget(getmetatable(owner) or {}, '__call') and owner.__typename or rawget(owner, '__typename')
   if class then return requests.method(class, key) end
   local prefix = owner ~= _G and library_names[owner]
   return described(owner[key], type(owner[key]) == 'function' and prefix and prefix .. '.' .. key or nil)
end
function requests.entries(handle)
   local rows = {}
   for key, value in next, by_handle[handle] do
      if type(key) == 'string' or type(key) == 'number' then rows[#rows + 1] = {key, described(value)} end
   end
   return rows
end
function requests.upvalues(handle)
   local rows = core.upvalues(by_handle[handle])
   for _, row in ipairs(rows) do row.value = described(row.value) end
   return rows
end
function requests.returned() return described(core.returned()) end
function requests.construct(typename, arguments) return core.need(typename).constructor(unpack(arguments)) end
function requests.descends(typename, ancestor)
   local class = core.need(typename)
   return class ~= nil and torch.isTypeOf(setmetatable({}, class.methods), ancestor)
end
function requests.on_strings(name, arguments)
   local results = {string[name](unpack(arguments))}
   if name ~= 'gmatch' then return results end
   local rows, row = {}, {results[1]()}
   while row[1] do rows[#rows + 1], row = row, {results[1]()} end
   return rows
end

-- The fields that hold tables of layers now, each layer as its class and its first parameter.
function requests.clones(number)
   local layer, fields = layers[number], {}
   for field, value in next, layer.object do
      for key, item in next, type(field) == 'string' and torch.type(value) == 'table' and value or {} do
         if is_layer(item) and type(key) == 'number' then
            local first = item.parameters and (item:parameters() or {})[1]
            fields[#fields + 1] = {field, key, torch.typename(item), first and layer.slot_of[address(first)] or 0}
         end
      end
   end
   return fields
end

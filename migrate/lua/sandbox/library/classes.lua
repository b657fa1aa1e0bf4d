-- `torch.class`, and copying objects.
local core = ...
local classes, by_methods = core.classes, {}
torch = {}
core.libraries[torch] = true

function core.class_of(value)
   local meta = getmetatable(value)
   return type(meta) == 'table' and by_methods[meta] or nil
end

-- The methods of a class, given the table that is called to construct one.
function core.methods_of(constructor)
   local meta = getmetatable(constructor)
   return type(meta) == 'table' and by_methods[rawget(meta, '__index')] and meta.__index or nil
end

local function home_of(name)
   local home, prefix = _G, ''
   for part in name:gmatch('([^.]+)%.') do
      prefix = prefix .. part .. '.'
      if type(rawget(home, part)) ~= 'table' then rawset(home, part, core.on_demand({}, prefix)) end
      home = rawget(home, part)
   end
   return home, name:match('[^.]+$')
end

-- Registers the methods of a class, and makes the table that is called to construct one.
function core.declare(name, methods, parent, new)
   local class = {name = name, methods = methods, parent = parent}
   classes[name], by_methods[methods] = class, class
   class.constructor = setmetatable({}, {
      __index = methods, __newindex = methods, __call = function(_, ...) return new(...) end,
   })
   methods.__typename, methods.new = name, new
   core.libraries[methods], core.libraries[class.constructor] = true, true
   local home, short = home_of(name)
   rawset(home, short, class.constructor)
   return class
end

local EVENTS = {'call', 'tostring', 'len', 'unm', 'add', 'sub', 'mul', 'div', 'concat'}
local function define(name, parent)
   local methods = {}
   methods.__index = methods
   setmetatable(methods, parent and {__index = parent.methods} or {__index = function(_, key)
      -- A repo may have added this method to a stock class.
      if type(key) == 'string' and name:find('^nn%.') then core.load_method(classes[name], key) end
      return rawget(methods, key)
   end})
   for _, event in ipairs(EVENTS) do
      local long = '__' .. event .. '__'
      methods['__' .. event] = parent and rawget(parent.methods, '__' .. event) or function(a, ...)
         local handler = (core.class_of(a) and a or ...)[long]
         if handler then return handler(a, ...) end
         if event == 'tostring' then return core.class_of(a).name end
         if event ~= 'len' then error(('%s has no operator %s'):format(name, event), 0) end
      end
   end
   function methods.__factory() return setmetatable({}, methods) end
   return core.declare(name, methods, parent, function(...)
      local object = setmetatable({}, methods)
      for i = 1, by_methods[methods].file and 0 or select('#', ...) do core.known((select(i, ...))) end
      if methods.__init then methods.__init(object, ...) end
      return object
   end)
end

function core.stock_class(name, parent)
   return define(name, parent and assert(classes[parent], parent)).methods
end

-- The class of this name: the repo's, or else the stock one.
function core.need(name)
   if not core.is_script or not classes[name] then core.load_class(name) end
   if not classes[name] and core.late_class then core.late_class(name) end
   return classes[name]
end

function torch.class(name, parent_name, home)
   if type(parent_name) == 'table' then parent_name, home = nil, parent_name end
   local parent = parent_name and (parent_name == name and classes[name] or core.need(parent_name))
   if parent_name and not parent then
      core.refuse(('%s extends %s, which no --lua folder defines'):format(name, parent_name))
   end
   local file, before = core.frames()[1].file, classes[name]
   local chosen = core.host('look up', 'class', name)[1]
   if before and before.file == file then return before.methods, parent and parent.methods end
   if (core.is_tolerant or not core.is_script) and chosen ~= file then
      core.need(name) -- another file's class of this name is the one in use
      return setmetatable({}, parent and {__index = parent.methods}), parent and parent.methods
   end
   local class = define(name, parent)
   class.file = file
   if home then home[name:match('[^.]+$')] = class.constructor end
   return class.methods, parent and parent.methods
end

function torch.typename(value)
   local class = core.class_of(value)
   return class and class.name
end
function torch.type(value) return torch.typename(value) or type(value) end
function torch.getmetatable(name) return core.need(name) and classes[name].methods end
function torch.getconstructortable(name) return core.need(name) and classes[name].constructor end
function torch.factory(name) return core.need(name) and classes[name].methods.__factory end
function torch.setmetatable(object, name) return setmetatable(object, torch.getmetatable(name)) end
function torch.version(object) return object.__version or 1 end
function torch.isTypeOf(value, wanted)
   local class = core.class_of(value)
   if type(wanted) ~= 'string' then wanted = wanted and wanted.__typename end
   while class and wanted do
      -- A pattern may match a part of the name, and a plain name must be all of it.
      local found = class.name:match(wanted)
      if class.name == wanted or (found and found ~= wanted) then return true end
      class = class.parent
   end
   return false
end

-- Each table and each tensor or storage that can be reached from `root`, once.
function core.reachable(root)
   local tables, tensors, seen = {}, {}, {}
   local function meet(value)
      if value == nil or value ~= value or seen[value] or core.libraries[value] then return end
      if type(value) == 'table' then
         seen[value], tables[#tables + 1] = true, value
      elseif type(value) == 'userdata' and core.class_of(value) then
         seen[value], tensors[#tensors + 1] = true, value
      end
   end
   meet(root)
   local i = 1
   while tables[i] do
      for key, value in next, tables[i] do meet(key); meet(value) end
      i = i + 1
   end
   return tables, tensors
end

function core.deep_copy(root)
   local tables, tensors = core.reachable(root)
   local copy_of = {}
   for i, copy in ipairs(core.host('copies', false, tensors)) do copy_of[tensors[i]] = copy end
   for _, original in ipairs(tables) do copy_of[original] = {} end
   for _, original in ipairs(tables) do
      for key, value in next, original do copy_of[original][copy_of[key] or key] = copy_of[value] or value end
      if core.class_of(original) then setmetatable(copy_of[original], getmetatable(original)) end
   end
   return root ~= nil and copy_of[root] or root
end

-- Gives the tables from a file their classes. Each item is the table, the class's name, its
-- version, and what its `write` added.
function core.revive(objects)
   for _, item in ipairs(objects) do
      local class = core.need(item[2])
      if not class then
         class = define(item[2])
         class.is_unknown = true
         for _, pass in ipairs{'forward', 'updateOutput'} do
            class.methods[pass] = function() core.refuse('no --lua folder defines ' .. item[2]) end
         end
      end
      local variant = not class.file and core.variant(item[2], item[1])
      setmetatable(item[1], variant or class.methods)
   end
   for i = #objects, 1, -1 do
      local object, version, queue = objects[i][1], objects[i][3], {}
      if object.read and object.read ~= core.classes['nn.Module'].methods.read then
         queue[1] = {}
         for key, value in next, object do queue[1][key] = value end
         for _, extra in ipairs(objects[i][4]) do queue[#queue + 1] = extra end
         object:read({readObject = function() return table.remove(queue, 1) end}, version)
      end
   end
end

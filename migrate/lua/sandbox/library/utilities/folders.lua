-- The working folder, and paths that are made absolute against it.
local core = ...
local folders = {}

-- The steps of a path, without `.` and without each `..` that undoes a step.
function folders.steps(path)
   local steps = {}
   for step in path:gmatch('[^/]+') do
      if step == '..' and steps[1] and steps[#steps] ~= '..' then
         table.remove(steps)
      elseif step ~= '.' then
         steps[#steps + 1] = step
      end
   end
   return steps
end

function folders.current() return core.host('folders', core.script_folder)[1] or core.script_folder or '/' end

local listed = {}
local function holds(folder, name)
   if not listed[folder] then
      listed[folder] = {}
      for _, entry in ipairs(core.listing(folder)) do listed[folder][entry] = true end
   end
   return listed[folder][name]
end

-- Nothing says where the author started a script. It is taken to be the first of the user's
-- folders in which the path leads somewhere.
local function start_of(path)
   local first = folders.steps(path)[1]
   for _, folder in ipairs(core.host('folders', core.script_folder or core.beside())) do
      if first and holds(folder, first) then return folder end
   end
   return folders.current()
end

function folders.absolute(path)
   if path:sub(1, 1) ~= '/' then path = start_of(path) .. '/' .. path end
   local steps = folders.steps(path)
   while steps[1] == '..' do table.remove(steps, 1) end
   return '/' .. table.concat(steps, '/')
end

-- The names in a folder as the system lists them, with `.` and `..`. Here they are sorted.
function folders.entries(folder)
   local names = {'.', '..'}
   for _, name in ipairs(core.entries(folder)) do names[#names + 1] = name end
   return names
end

return folders

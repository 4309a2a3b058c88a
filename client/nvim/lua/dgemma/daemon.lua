-- One connection to dgemmad, made by the first request that finds none. Nothing here waits, and every
-- callback runs on the main loop.
local config = require("dgemma.config")

local M = {}

local SYSTEM_SOCKET = "/run/dgemma/socket"
local MOST_PATH_BYTES = 107 -- libuv would cut a longer one, and so name another socket
local MOST_UNSENT_BYTES = 8 * 1024 * 1024
local REQUEST, RESPONSE, NOTIFICATION = 0, 1, 2

local current -- {pipe, path once connected, calls by id, greeting}
local last_id = 0

function M.socket_paths()
    local chosen = config.options.socket or vim.env.DGEMMA_SOCKET
    if chosen and chosen ~= "" then
        return { vim.fs.normalize(chosen, { expand_env = false }) }
    end
    local runtime = vim.env.XDG_RUNTIME_DIR
    return runtime and { runtime .. "/dgemma/socket", SYSTEM_SOCKET } or { SYSTEM_SOCKET }
end

local function close(connection, code, message)
    if current ~= connection then
        return
    end
    current = nil
    if connection.pipe then
        connection.pipe:close()
    end
    for id, call in pairs(connection.calls) do
        connection.calls[id] = nil
        call.on_end({ code = code, message = message })
    end
end

local function lose(connection)
    close(connection, "disconnected", "the daemon closed the connection")
end

local function send(connection, id, method, options)
    connection.pipe:write(vim.mpack.encode({ REQUEST, id, method, { options } }), function(failure)
        if failure then
            vim.schedule_wrap(lose)(connection)
        end
    end)
end

local function new_id()
    last_id = last_id + 1
    return last_id
end

local function dispatch(connection, message)
    if message[1] == RESPONSE and connection.calls[message[2]] then
        local call = connection.calls[message[2]]
        connection.calls[message[2]] = nil
        call.on_end(message[3] ~= vim.NIL and message[3] or nil, message[4] ~= vim.NIL and message[4] or nil)
    elseif message[1] == NOTIFICATION and message[2] == "event" then
        local event = message[3][1]
        local call = connection.calls[event.id]
        if call and call.on_event then
            call.on_event(event)
        end
    elseif message[1] == NOTIFICATION and message[2] == "closing" then
        close(connection, "disconnected", "the daemon closed the connection: " .. message[3][1].message)
    end
end

local function receive(connection, data)
    local at = 1
    while at <= #data and current == connection do
        local ok, message
        ok, message, at = pcall(connection.unpack, data, at)
        if not ok or (message ~= nil and type(message) ~= "table") then
            return close(connection, "protocol", connection.path .. " does not speak dgemma's protocol")
        elseif message then
            dispatch(connection, message)
        end
    end
end

local function begin(connection, path)
    connection.path, connection.unpack = path, vim.mpack.Unpacker()
    connection.pipe:read_start(vim.schedule_wrap(function(_, data)
        if data then
            receive(connection, data)
        else
            lose(connection)
        end
    end))
    local ids = vim.tbl_keys(connection.calls)
    table.sort(ids)
    for _, id in ipairs(ids) do
        send(connection, id, connection.calls[id].method, connection.calls[id].options)
    end
end

local function connect(connection, paths, failures)
    local path = paths[#failures + 1]
    if not path then
        return close(connection, "no_daemon", "no daemon at " .. table.concat(failures, " or "))
    end
    local on_connect = vim.schedule_wrap(function(failure)
        if not failure then
            return begin(connection, path)
        end
        connection.pipe:close()
        connection.pipe = nil
        table.insert(failures, ("%s (%s)"):format(path, failure))
        connect(connection, paths, failures)
    end)
    connection.pipe = vim.uv.new_pipe(false)
    if #path > MOST_PATH_BYTES then
        on_connect("ENAMETOOLONG")
    else
        connection.pipe:connect(path, on_connect)
    end
end

local function open()
    local connection = { calls = {} }
    connection.calls[new_id()] = {
        method = "hello",
        options = { version = 1, client = "neovim", ring = false },
        on_end = function(_, greeting)
            connection.greeting = greeting
        end,
    }
    connect(connection, M.socket_paths(), {})
    return connection
end

local function cancel(connection, id)
    local call = connection.calls[id]
    connection.calls[id] = nil
    if call and connection.path and current == connection then
        send(connection, new_id(), "cancel", { id = id })
    end
    return call
end

-- Calls on_end(error, result) once, later. Returns a function that cancels, after which nothing is called.
function M.request(method, options, on_end, on_event)
    if current and current.path and current.pipe:get_write_queue_size() > MOST_UNSENT_BYTES then
        close(current, "disconnected", "the daemon has stopped reading")
    end
    current = current or open()
    local connection, id = current, new_id()
    connection.calls[id] = { method = method, options = options, on_end = on_end, on_event = on_event }
    if connection.path then
        send(connection, id, method, options)
    end
    return function()
        cancel(connection, id)
    end
end

-- As request, but streamed. on_change(pieces) gets the final text so far and then the draft's pieces, and
-- the result gets the whole `text`.
function M.stream(method, options, on_change, on_end)
    local final = ""
    options = vim.tbl_extend("error", options, { stream = true, drafts = true })
    return M.request(method, options, function(failure, result)
        on_end(failure, result and vim.tbl_extend("force", result, { text = final }))
    end, function(event)
        if event.type == "text" then
            final = final .. event.text
            on_change({ { final, true } })
        elseif event.type == "draft" then
            on_change(vim.list_extend({ { final, true } }, event.text or {}))
        end
    end)
end

-- Ends every stream at once, as the daemon would a little later.
function M.cancel_all()
    local connection = current
    for _, id in ipairs(vim.tbl_keys(connection and connection.calls or {})) do
        if connection.calls[id] and connection.calls[id].on_event then
            cancel(connection, id).on_end(nil, { finish = "cancelled" })
        end
    end
end

-- The open connection's socket, and the result of its `hello`.
function M.peer()
    return current and current.path, current and current.greeting or {}
end

return M

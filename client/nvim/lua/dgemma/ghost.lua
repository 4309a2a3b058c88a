-- Draws a suggestion, and borrows its keys for as long as it is on the screen.
local config = require("dgemma.config")
local view = require("dgemma.view")

local M = {}

local api = vim.api
local namespace = api.nvim_create_namespace("dgemma.ghost")
local shown -- {buffer, borrowed: for each key, the buffer's own mapping or false}

local function borrow_keys(actions)
    local borrowed = {}
    for action, key in pairs(config.options.keys) do
        if key and borrowed[key] == nil then
            local own = vim.fn.maparg(key, "i", false, true)
            borrowed[key] = own.buffer == 1 and own
            vim.keymap.set("i", key, function()
                -- Keys typed ahead can outdate a suggestion before any event says so.
                if not actions[action]() then
                    M.hide()
                    api.nvim_feedkeys(vim.keycode(key), "im", false)
                end
            end, { buffer = true, desc = "dgemma: " .. action })
        end
    end
    return borrowed
end

function M.hide()
    local last = shown
    shown = nil
    if not last or not api.nvim_buf_is_loaded(last.buffer) then
        return
    end
    api.nvim_buf_clear_namespace(last.buffer, namespace, 0, -1)
    api.nvim_buf_call(last.buffer, function()
        for key, own in pairs(last.borrowed) do
            pcall(vim.keymap.del, "i", key, { buffer = true }) -- something else may have removed it
            if own then
                vim.fn.mapset("i", false, own)
            end
        end
    end)
end

-- `place` is in the current buffer. Each of `actions` returns whether there was a suggestion to act on.
function M.show(place, pieces, actions)
    if view.join(pieces) == "" then
        return M.hide()
    end
    shown = shown or { buffer = place.buffer, borrowed = borrow_keys(actions) }
    local rows = view.rows(pieces, "DgemmaGhost")
    api.nvim_buf_set_extmark(place.buffer, namespace, place.row, #place.head, {
        id = 1,
        virt_text = table.remove(rows, 1),
        virt_text_pos = "inline",
        virt_lines = rows,
        hl_mode = "combine",
    })
end

return M

package frameworks_test

import (
	"fmt"
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/weir/weir/weirhttp"
)

func Example_echo() {
	app := echo.New()
	limit := weirhttp.PerIP("2/hour")
	app.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) (err error) {
			weirhttp.Admit(limit, c.Response(), c.Request(), func(r *http.Request) { c.SetRequest(r); err = next(c) })
			return err
		}
	})
	app.GET("/hello/:name", func(c *echo.Context) error {
		fmt.Println("serving", c.Param("name"))
		return c.String(http.StatusOK, "hello")
	})

	getThrice(app, "/hello/ada")
	// Output:
	// serving ada
	// 200 remaining=1 retry=""
	// serving ada
	// 200 remaining=0 retry=""
	// 429 remaining=0 retry="1800"
}
